"""Python names as .NET spells them."""


def pascal_case(name: str) -> str:
    """`TWO_DECIMAL_PLACES` as `TwoDecimalPlaces`."""
    return name.title().replace("_", "")


def camel_case(name: str) -> str:
    """`input_token_count` as `inputTokenCount`."""
    return name[0].lower() + pascal_case(name)[1:]
