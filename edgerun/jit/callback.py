"""A callback for a C library's own threads, which never enters Python.

One made by ctypes takes the GIL. It would deadlock with any call that holds the GIL while it waits
for that thread, and would crash a process that is exiting.
"""

from ctypes import c_void_p
from functools import cache
from typing import Any

from llvmlite import binding, ir

_engines: list[Any] = []  # each owns its machine code


@cache
def pipe_callback(words: int) -> c_void_p:
    """A C function that takes a pointer to so many 64-bit words, and writes them to a pipe.

    The last word is the pipe's file descriptor.
    """
    word, module = ir.IntType(64), ir.Module()
    record, descriptor = word.as_pointer(), ir.IntType(32)
    write = ir.Function(module, ir.FunctionType(word, [descriptor, record, word]), "write")
    callback = ir.Function(module, ir.FunctionType(ir.VoidType(), [record]), "callback")
    body, (pointer,) = ir.IRBuilder(callback.append_basic_block()), callback.args
    last = body.load(body.gep(pointer, [word(words - 1)]))
    body.call(write, [body.trunc(last, descriptor), pointer, word(8 * words)])
    body.ret_void()

    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    target = binding.Target.from_triple(binding.get_process_triple())
    machine = target.create_target_machine(jit=True)
    engine = binding.create_mcjit_compiler(binding.parse_assembly(str(module)), machine)
    engine.finalize_object()
    _engines.append(engine)
    return c_void_p(engine.get_function_address("callback"))
