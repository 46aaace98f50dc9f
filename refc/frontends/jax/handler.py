"""The native function that XLA calls to run a program on `cpu`, in XLA's own buffers.

It is a handler of XLA's foreign function interface, whose structures are declared in
`xla/ffi/api/c_api.h` under `jax.ffi.include_dir()`. The stub's one attribute is the address of the
program's `_Entry`.

A small program that runs on one thread leaves a *resident frame* in its entry. The handler replays
the commands in that frame itself, so such a call never takes the GIL. Any other call goes to
`_serve`, and so does one whose commands make a request.
"""

import ctypes
import functools
import secrets
import threading
import weakref
from ctypes import c_int64

import jax

from refc.abi import commands
from refc.errors import Error, ExecutionError
from refc.frontends.jax.interrupts import assemble, deferring
from refc.runtime.cpu.destinations import DestinationPassing, Tables
from refc.runtime.cpu.frames import Frame
from refc.runtime.cpu.native import NativeCode

# The memory cache cannot take memory from a resident frame, so only a frame this small stays.
_RESIDENT_BYTES = 256 << 10
_MESSAGE_BYTES = 4096


class _Entry(ctypes.Structure):
    """This is what the handler knows of a program. `registers` is 0 unless a frame waits there."""

    _fields_ = [
        (name, c_int64) for name in ("registers", "replay", "commands", "pool", "start", "tables")
    ]


class _Call(ctypes.Structure):
    """This is one call, on the handler's stack. It has failed if it has a message."""

    _fields_ = (
        ("tables", Tables),
        ("entry", c_int64),
        ("registers", c_int64),  # These belong to the resident frame, if the call has taken it.
        ("status", c_int64),  # The resident frame's commands have stopped with this status.
        ("message", ctypes.c_char * _MESSAGE_BYTES),
    )


_SOURCE = """
%List = type {{ i64, ptr, i64, ptr, ptr }}  ; The last field holds the buffers.
%Attributes = type {{ i64, ptr, i64, ptr, ptr, ptr }}  ; The last field holds the values.
; The fields are size, extension, api, context, stage, arguments, results and attributes.
%Frame = type {{ i64, ptr, ptr, ptr, i32, %List, %List, %Attributes }}
%Scalar = type {{ i32, ptr }}
%Version = type {{ i64, ptr, i32, i32 }}
%Metadata = type {{ i64, %Version, i32 }}
%MetadataExtension = type {{ i64, i32, ptr, ptr }}
%Api = type {{ i64, ptr, %Version, ptr, ptr }}  ; The last field is XLA_FFI_Error_Create.
%ErrorArguments = type {{ i64, ptr, ptr, i32 }}
%Entry = type {{ ptr, ptr, ptr, ptr, i64, i64 }}
%Call = type {{ ptr, ptr, i64, ptr, ptr, i64, [{message_bytes} x i8] }}

define ptr @handler(ptr %frame) {{
  %call = alloca %Call
  %arguments = alloca %ErrorArguments
  %extension.at = getelementptr %Frame, ptr %frame, i32 0, i32 1
  %extension = load ptr, ptr %extension.at
  %is_call = icmp eq ptr %extension, null
  br i1 %is_call, label %start, label %describe

describe:  ; When it registers a handler, XLA asks which version of the interface that knows.
  %metadata.at = getelementptr %MetadataExtension, ptr %extension, i32 0, i32 3
  %metadata = load ptr, ptr %metadata.at
  %version.at = getelementptr %Metadata, ptr %metadata, i32 0, i32 1
  store %Version {{ i64 24, ptr null, i32 0, i32 3 }}, ptr %version.at
  %traits.at = getelementptr %Metadata, ptr %metadata, i32 0, i32 2
  store i32 0, ptr %traits.at
  ret ptr null

start:
  %given = load %Frame, ptr %frame
  %values = extractvalue %Frame %given, 7, 5
  %scalar = load ptr, ptr %values
  %value.at = getelementptr %Scalar, ptr %scalar, i32 0, i32 1
  %value = load ptr, ptr %value.at
  %entry = load ptr, ptr %value
  %inputs = extractvalue %Frame %given, 5, 4
  %outputs = extractvalue %Frame %given, 6, 4
  %registers = atomicrmw xchg ptr %entry, ptr null acquire
{fill_call}
  %has_frame = icmp ne ptr %registers, null
  br i1 %has_frame, label %replay, label %serve

replay:
  %known = load %Entry, ptr %entry
  %function = extractvalue %Entry %known, 1
  %commands = extractvalue %Entry %known, 2
  %pool = extractvalue %Entry %known, 3
  %position = extractvalue %Entry %known, 4
  %tables = extractvalue %Entry %known, 5
  %position.at = getelementptr i64, ptr %registers, i64 {position}
  store i64 %position, ptr %position.at
  %tables.at = getelementptr i64, ptr %registers, i64 %tables
  store ptr %call, ptr %tables.at
  %status = call i64 %function(ptr %commands, ptr %registers, ptr %pool)
  store i64 %status, ptr %call.5
  %is_finished = icmp eq i64 %status, {finished}
  br i1 %is_finished, label %succeed, label %serve

serve:
  call void inttoptr (i64 {serve} to ptr)(ptr %call)
  %first = load i8, ptr %call.6
  %has_failed = icmp ne i8 %first, 0
  br i1 %has_failed, label %fail, label %succeed

succeed:
  %resident = load ptr, ptr %call.4
  %stays = icmp ne ptr %resident, null
  br i1 %stays, label %leave_frame, label %return

leave_frame:
  store atomic ptr %resident, ptr %entry release, align 8
  br label %return

return:
  ret ptr null

fail:
  %error = insertvalue %ErrorArguments {{ i64 28, ptr null, ptr null, i32 2 }}, ptr %call.6, 2
  store %ErrorArguments %error, ptr %arguments
  %api = extractvalue %Frame %given, 2
  %create.at = getelementptr %Api, ptr %api, i32 0, i32 4
  %create = load ptr, ptr %create.at
  %created = call ptr %create(ptr %arguments)
  ret ptr %created
}}
"""
# A `_Call` starts with these values. The bytes of an XLA_FFI_Buffer are named by its fourth word.
_CALL = ("ptr %inputs", "ptr %outputs", "i64 24", "ptr %entry", "ptr %registers", "i64 0", "i8 0")


class NativeProgram:
    """A program that the handler can run, for as long as this object lives."""

    def __init__(self, function: DestinationPassing) -> None:
        self._function, self._resident = function, dict[int, Frame]()
        # A copy of a stub may outlive its program, so an entry is emptied but never freed.
        _entries.append(entry := _Entry(0, *function.native_entry))
        weakref.finalize(self, setattr, entry, "registers", 0).atexit = False
        self.address = ctypes.addressof(entry)
        _programs[self.address] = self

    def serve(self, call: _Call) -> None:
        function = self._function
        if address := call.registers:
            call.registers = 0
            function.resume(frame := self._resident.pop(address), call.status)
        else:
            frame = function.run_at(call.tables)
        if function.is_serial and not self._resident and frame.held_bytes() <= _RESIDENT_BYTES:
            self._resident[frame.address] = frame
            call.registers = frame.address
        else:
            function.idle_frames.append(frame)


_entries: list[_Entry] = []
_programs = weakref.WeakValueDictionary[int, NativeProgram]()


def _serve(address: int) -> None:
    call = _Call.from_address(address)
    try:
        if (program := _programs.get(call.entry)) is None:
            raise ExecutionError("this is a copy of an executable of refc's that has been freed")
        program.serve(call)
    except BaseException as error:
        if not isinstance(error, Error) and threading.current_thread() is threading.main_thread():
            raise  # This is deferred, as Ctrl-C is.
        message = f"{type(error).__name__}: {error}".encode(errors="replace")
        call.message = message[: _MESSAGE_BYTES - 1]


_native_serve = ctypes.CFUNCTYPE(None, c_int64)(deferring(_serve))


@functools.cache
def _code() -> NativeCode:
    source = _SOURCE.format(
        fill_call="\n".join(
            f"  %call.{n} = getelementptr %Call, ptr %call, i32 0, i32 {n}\n"
            f"  store {value}, ptr %call.{n}"
            for n, value in enumerate(_CALL)
        ),
        message_bytes=_MESSAGE_BYTES,
        position=commands.POSITION,
        finished=commands.FINISHED,
        serve=ctypes.cast(_native_serve, ctypes.c_void_p).value,
    )
    return assemble(source)


@functools.cache
def registered_target() -> str:
    """Registers the handler with XLA, and returns the name by which a stub calls it."""
    # A stub holds an address, so XLA must refuse one that another process has serialised.
    name = f"refc_in_one_process_{secrets.token_hex(8)}"
    jax.ffi.register_ffi_target(name, jax.ffi.pycapsule(_code().address("handler")))
    return name
