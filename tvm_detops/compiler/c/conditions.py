"""A rule's condition, which `spec/rules.py` writes in Python, as a C expression."""

import ast
from collections.abc import Mapping

_SIGNS: dict[type, str] = {
    **{ast.Or: "||", ast.And: "&&", ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Mod: "%"},
    **{ast.Eq: "==", ast.NotEq: "!=", ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">="},
}
_CHOICE, _LOGIC, _COMPARISON, _SUM, _PRODUCT, _ATOM = range(6)  # from the loosest binding to the tightest


def in_c(condition: str, spelled: Mapping[str, str]) -> str:
    """`spelled` has the C for each name that does not stay as it is."""

    def inside(level: int, node: ast.expr) -> str:
        own, code = translate(node)
        return code if own > level else f"({code})"

    def listed(nodes: list[ast.expr]) -> str:
        return ", ".join(translate(node)[1] for node in nodes)

    def translate(node: ast.expr) -> tuple[int, str]:
        match node:
            case ast.IfExp(test, body, otherwise):
                return _CHOICE, "{} ? {} : {}".format(*(inside(_CHOICE, one) for one in (test, body, otherwise)))
            case ast.BoolOp(operator, values):
                return _LOGIC, f" {_SIGNS[type(operator)]} ".join(inside(_LOGIC, one) for one in values)
            case ast.Compare(first, operators, others):
                sides = [inside(_COMPARISON, one) for one in (first, *others)]
                pairs = [f"{sides[at]} {_SIGNS[type(one)]} {sides[at + 1]}" for at, one in enumerate(operators)]
                return _COMPARISON if len(pairs) == 1 else _LOGIC, " && ".join(pairs)
            case ast.BinOp(left, operator, right):
                level = _SUM if isinstance(operator, ast.Add | ast.Sub) else _PRODUCT
                return level, f"{inside(level - 1, left)} {_SIGNS[type(operator)]} {inside(level, right)}"
            case ast.UnaryOp(ast.Not() | ast.USub() as operator, operand):
                return _ATOM, ("!" if isinstance(operator, ast.Not) else "-") + inside(_PRODUCT, operand)
            case ast.Call(ast.Name(function), arguments):
                return _ATOM, f"{function}({listed(arguments)})"
            case ast.List(items):
                return _ATOM, f"(const int64_t[]){{{listed(items)}}}"
            case ast.Name(name):
                return _ATOM, spelled.get(name, name)
            case ast.Constant(None | int() as value):
                return _ATOM, "NULL" if value is None else str(int(value))
        raise NotImplementedError(f"C cannot check {ast.unparse(node)!r} in the rule {condition!r}")

    return translate(ast.parse(condition, mode="eval").body)[1]
