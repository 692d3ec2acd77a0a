from polyacc import ir
from polyacc.ir import NOWHERE, Op, Type, Var, build
from polyacc.ir.printer import format_program


def test_a_program(golden):
    n, i, x, y = Var("n", Type.I64), Var("i", Type.I64), Var("x", Type.F32), Var("y", Type.F32)
    a, tile = build.dense_array("a", Type.F32, [n]), build.dense_array("tile", Type.F32, [4, 8])
    zero, one, fault = build.const(0), build.const(1), ir.Fault("ValueError", "", NOWHERE)
    element = ir.Load(a, (ir.Geometry("thread", 0),))
    kernel = (
        ir.If(ir.IsAligned(a, element.indices, 8), (ir.LoadPack((x, y), element),), ()),
        ir.Shuffle(y, x, one, build.const(-1, Type.U32)),
        ir.Barrier(),
        ir.Update(element, Op.MIN, ir.Call("sqrt", (y,), Type.F32), flipped=True, atomic=True),
        ir.StorePack(element, (y, x)),
    )
    is_odd_or_first = build.any_of(
        [build.cast(build.apply(Op.AND, i, 1), Type.BOOL), build.apply(Op.EQ, i, 0)]
    )
    launch = ir.Launch("k", (build.mul(build.sub(n, i), 2), one, one), (one, one, one))
    host = (
        ir.Check(build.between(n, 1, 9), fault),
        ir.Allocate(build.dense_array("t", Type.F32, [n])),
        ir.Block(
            "out",
            (ir.For(i, n, zero, build.const(-1), (ir.If(is_odd_or_first, (launch,), (ir.Exit("out"),)),)),),
        ),
        ir.Assign(x, ir.Load(a, (ir.Subscript(build.const(-1), n, True, fault),))),
        ir.While(build.FALSE, ()),
    )
    golden(
        format_program(
            ir.Program("f", (a, n), host, (ir.Kernel("k", "map", (a,), kernel, 1, (tile,)),), (x,))
        )
    )
