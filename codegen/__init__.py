"""From a dispatch to native code: schedules, one math library, and an emitter for each target."""
