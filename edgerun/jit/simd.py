"""Sixteen-lane vectors for kernels, as portable LLVM IR that becomes NEON or SSE/AVX.

LLVM's own vectorizer gives up on three-byte pixels, and leaves a row of 80 classes to its scalar
remainder loop. Offsets are in bytes from an array's first element, and nothing checks them.
"""

from typing import TYPE_CHECKING, Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import models, register_model

if TYPE_CHECKING:

    def intrinsic(function: Any) -> Any: ...

else:
    from numba.extending import intrinsic

LANES = 16
ZERO_LANE = 0x80  # as an index for `permute`, on every processor


class _Vector(types.Type):  # type: ignore[misc]
    def __init__(self, element: Any) -> None:
        self.element = element
        super().__init__(f"Vector({element})")


class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, vector: _Vector) -> None:
        element = manager.lookup(vector.element).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, LANES))


register_model(_Vector)(_VectorModel)


def _address(context: Any, builder: Any, signature: Any, args: Any, pointee: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, args[0]).data
    return builder.bitcast(
        builder.gep(builder.bitcast(data, cgutils.voidptr_t), [args[1]]), pointee.as_pointer()
    )


def _at_least(builder: Any, element: Any, left: Any, right: Any) -> Any:
    if isinstance(element, types.Float):
        return builder.fcmp_ordered(">=", left, right)
    return (builder.icmp_signed if element.signed else builder.icmp_unsigned)(">=", left, right)


def _call(builder: Any, name: str, result: Any, *args: Any) -> Any:
    prototype = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, prototype, name), args)


@intrinsic
def load(_: Any, array: Any, offset: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector = context.get_value_type(signature.return_type)
        return builder.load(_address(context, builder, signature, args, vector), align=1)

    return _Vector(array.dtype)(array, types.intp), emit


@intrinsic
def load_channels(_: Any, array: Any, offset: Any) -> Any:
    """Sixteen pixels of three bytes, as a vector for each channel."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        block, order = ir.VectorType(ir.IntType(8), 3 * LANES), ir.VectorType(ir.IntType(32), LANES)
        pixels = builder.load(_address(context, builder, signature, args, block), align=1)
        lanes = (order(list(range(channel, 3 * LANES, 3))) for channel in range(3))
        channels = [builder.shuffle_vector(pixels, pixels, each) for each in lanes]
        return context.make_tuple(builder, signature.return_type, channels)

    return types.UniTuple(_Vector(types.uint8), 3)(array, types.intp), emit


@intrinsic
def store(_: Any, array: Any, offset: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        builder.store(args[2], _address(context, builder, signature, args, args[2].type), align=1)
        return context.get_dummy_value()

    return types.none(array, types.intp, vector), emit


@intrinsic
def xor(_: Any, left: Any, right: Any) -> Any:
    return left(left, left), lambda context, builder, signature, args: builder.xor(*args)


@intrinsic
def at_least(_: Any, left: Any, right: Any) -> Any:
    """Lane by lane, all ones where `left >= right`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        lanes = _at_least(builder, left.element, *args)
        return builder.sext(lanes, context.get_value_type(signature.return_type))

    return _Vector(types.int8)(left, left), emit


@intrinsic
def either(_: Any, left: Any, right: Any) -> Any:
    return left(left, left), lambda context, builder, signature, args: builder.or_(*args)


@intrinsic
def any_lane(_: Any, mask: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        signs = builder.icmp_signed("<", args[0], args[0].type(None))
        return _call(builder, f"llvm.vector.reduce.or.v{LANES}i1", ir.IntType(1), signs)

    return types.boolean(mask), emit


@intrinsic
def first_lane(_: Any, mask: Any) -> Any:
    """The number of the first lane that is set."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        signs = builder.icmp_signed("<", args[0], args[0].type(None))
        return builder.cttz(builder.bitcast(signs, ir.IntType(LANES)), cgutils.false_bit)

    return types.int16(mask), emit


@intrinsic
def spread(_: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector, word = context.get_value_type(signature.return_type)(None), ir.IntType(32)
        vector = builder.insert_element(vector, args[0], word(0))
        return builder.shuffle_vector(vector, vector, ir.VectorType(word, LANES)(None))

    return _Vector(value)(value), emit


@intrinsic
def maximum(_: Any, left: Any, right: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.select(_at_least(builder, left.element, *args), *args)

    return left(left, left), emit


@intrinsic
def largest(_: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        element = vector.element
        kind = "f" if isinstance(element, types.Float) else "s" if element.signed else "u"
        lane = f"{'f' if kind == 'f' else 'i'}{element.bitwidth}"
        name = f"llvm.vector.reduce.{kind}max.v{LANES}{lane}"
        return _call(builder, name, args[0].type.element, args[0])

    return vector.element(vector), emit


@intrinsic
def mean_of_four(_: Any, first: Any, second: Any, third: Any, fourth: Any) -> Any:
    """Of bytes, rounded once as OpenCV does. Two rounding averages would brighten the picture."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        wide = ir.VectorType(ir.IntType(16), LANES)
        total = wide([2] * LANES)
        for vector in args:
            total = builder.add(total, builder.zext(vector, wide))
        return builder.trunc(builder.lshr(total, wide([2] * LANES)), args[0].type)

    return first(first, first, first, first), emit


@intrinsic
def permute(_: Any, vector: Any, indices: Any) -> Any:
    """Bytes in the order of `indices`, each of which is below 16 or is `ZERO_LANE`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        source, order = args
        triple, _, features = context.codegen().magic_tuple()
        if triple.startswith(("aarch64", "arm64")):
            return _call(builder, "llvm.aarch64.neon.tbl1.v16i8", source.type, source, order)
        if "+ssse3" in features:
            return _call(builder, "llvm.x86.ssse3.pshuf.b.128", source.type, source, order)
        result, byte = source, ir.IntType(8)
        for lane in map(ir.IntType(32), range(LANES)):
            index = builder.extract_element(order, lane)
            value = builder.extract_element(source, builder.and_(index, byte(LANES - 1)))
            value = builder.select(builder.icmp_unsigned("<", index, byte(LANES)), value, byte(0))
            result = builder.insert_element(result, value, lane)
        return result

    return vector(vector, indices), emit


@intrinsic
def prefetch(_: Any, array: Any, offset: Any) -> Any:
    """Ask for the cache line at `offset`, which may lie outside the array."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address, word = _address(context, builder, signature, args, ir.IntType(8)), ir.IntType(32)
        prototype = ir.FunctionType(ir.VoidType(), [address.type, word, word, word])
        function = builder.module.declare_intrinsic("llvm.prefetch", [address.type], prototype)
        builder.call(function, [address, word(0), word(3), word(1)])  # read, keep close, data
        return context.get_dummy_value()

    return types.none(array, types.intp), emit


@intrinsic
def gather_words(_: Any, array: Any, base: Any, offsets: Any) -> Any:
    """Four bytes from each of four `offsets` after `base`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        word = ir.IntType(32)
        words = ir.VectorType(word, 4)(None)
        for lane, offset in enumerate(cgutils.unpack_tuple(builder, args[2])):
            at = builder.add(args[1], context.cast(builder, offset, offsets.dtype, types.intp))
            address = _address(context, builder, signature, (args[0], at), word)
            words = builder.insert_element(words, builder.load(address, align=1), word(lane))
        return builder.bitcast(words, context.get_value_type(signature.return_type))

    return _Vector(types.uint8)(array, types.intp, offsets), emit


@intrinsic
def blend_across(_: Any, left: Any, right: Any, weights: Any) -> Any:
    """Bytes to 16 bits with 7 of them after the point. `weights` are the right's, in 2048ths."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        wide = ir.VectorType(ir.IntType(32), LANES)
        first, second, weight = (builder.zext(vector, wide) for vector in args)
        step = builder.mul(builder.sub(second, first), weight)
        total = builder.add(builder.shl(first, wide([11] * LANES)), step)
        return builder.trunc(builder.lshr(total, wide([4] * LANES)), args[2].type)

    return weights(left, left, weights), emit


@intrinsic
def blend_down(_: Any, upper: Any, lower: Any, upper_weights: Any, lower_weights: Any) -> Any:
    """Two rows of `blend_across` back to bytes, rounded at the same steps as in OpenCV."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        wide, total = ir.VectorType(ir.IntType(32), LANES), args[0].type([2] * LANES)
        for row, weights in (args[0], args[2]), (args[1], args[3]):
            product = builder.mul(builder.zext(row, wide), builder.zext(weights, wide))
            high = builder.trunc(builder.lshr(product, wide([16] * LANES)), total.type)
            total = builder.add(total, high)
        result = builder.lshr(total, total.type([2] * LANES))
        return builder.trunc(result, context.get_value_type(signature.return_type))

    return _Vector(types.uint8)(upper, upper, upper, upper), emit


@intrinsic
def dequantize(_: Any, codes: Any, zero_points: Any, scales: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        values = args[0]
        if isinstance(codes.element, types.Integer):
            convert = builder.sitofp if codes.element.signed else builder.uitofp
            values = convert(values, args[1].type)
        return builder.fmul(builder.fsub(values, args[1]), args[2])

    return scales(codes, scales, scales), emit


@intrinsic
def transpose(_: Any, array: Any, base: Any, offsets: Any, out: Any) -> Any:
    """Read 16 bytes at each of 16 `offsets` after `base`, and write their columns to `out`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector, size = ir.VectorType(ir.IntType(8), LANES), args[1].type
        starts = context.make_array(offsets)(context, builder, args[2]).data
        rows = []
        for row in range(LANES):
            at = builder.add(args[1], builder.load(builder.gep(starts, [size(row)])))
            address = _address(context, builder, signature, (args[0], at), vector)
            rows.append(builder.load(address, align=1))
        half = LANES // 2
        zipped = [lane + side for lane in range(LANES) for side in (0, LANES)]
        orders = [ir.VectorType(ir.IntType(32), LANES)(zipped[i : i + LANES]) for i in (0, LANES)]
        for _ in range(4):  # each round moves one bit of the row's number into the lane's
            pairs = zip(rows[:half], rows[half:], strict=True)
            rows = [builder.shuffle_vector(*pair, order) for pair in pairs for order in orders]
        square = context.make_array(out)(context, builder, args[3]).data
        square = builder.bitcast(square, vector.as_pointer())
        for index, column in enumerate(rows):
            builder.store(column, builder.gep(square, [size(index)]), align=1)
        return context.get_dummy_value()

    return types.none(array, types.intp, offsets, out), emit


@intrinsic
def to_floats(_: Any, pixels: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.uitofp(args[0], context.get_value_type(signature.return_type))

    return _Vector(types.float32)(pixels), emit


@intrinsic
def to_bytes(_: Any, values: Any) -> Any:
    """Floats cut to whole numbers, and clipped to 0..255."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        wide = ir.VectorType(ir.IntType(32), LANES)
        whole = builder.fptosi(args[0], wide)
        whole = _call(builder, f"llvm.smax.v{LANES}i32", wide, whole, wide([0] * LANES))
        whole = _call(builder, f"llvm.smin.v{LANES}i32", wide, whole, wide([255] * LANES))
        return builder.trunc(whole, context.get_value_type(signature.return_type))

    return _Vector(types.uint8)(values), emit


@intrinsic
def multiply_add(_: Any, left: Any, right: Any, total: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _call(builder, f"llvm.fmuladd.v{LANES}f32", args[0].type, *args)

    return total(total, total, total), emit
