"""This package reads TFLite models, which Arm's converter turns into TOSA."""
