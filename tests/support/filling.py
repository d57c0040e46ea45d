"""Events made from their types alone, so that a test covers each new one unasked."""

from msgspec import inspect


def filled(event_type, text):
    """An event with every field set, and this text in every string that can hold it."""

    def fill(info):
        match info:
            case inspect.Metadata():
                return fill(info.type)
            case inspect.StrType():
                return "1.0" if info.pattern else text
            case inspect.LiteralType():
                return info.values[-1]
            case inspect.BoolType():
                return True
            case inspect.IntType() | inspect.FloatType():
                return 7
            case inspect.UnionType():
                return fill(info.types[0])
            case inspect.VarTupleType():
                return (fill(info.item_type),)
            case inspect.TupleType():
                return tuple(map(fill, info.item_types))
            case inspect.DictType():
                return {fill(info.key_type): fill(info.value_type)}
            case inspect.StructType():
                return info.cls(**{field.name: fill(field.type) for field in info.fields})
        raise AssertionError(f"Teach this function, and redaction, about {info}")

    return fill(inspect.type_info(event_type))
