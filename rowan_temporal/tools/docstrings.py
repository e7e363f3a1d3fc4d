"""Reading a tool's description, and its parameters', from a docstring."""

from typing import Literal

_STYLES: tuple[Literal["google", "numpy", "sphinx"], ...] = ("google", "numpy", "sphinx")


def read_docstring(text: str) -> tuple[str, dict[str, str]]:
    """The prose, and the note on each parameter."""
    if "\n" not in text:
        return text, {}
    import griffe

    for style in _STYLES:
        sections = griffe.Docstring(text).parse(style, warnings=False)
        notes = {
            parameter.name: parameter.description
            for section in sections
            if isinstance(section, griffe.DocstringSectionParameters | griffe.DocstringSectionOtherParameters)
            for parameter in section.value
        }
        if notes:
            prose = []
            for section in sections:
                if isinstance(section, griffe.DocstringSectionText):
                    prose.append(section.value)
                elif isinstance(section, griffe.DocstringSectionAdmonition):
                    prose.append(f"{section.title}: {section.value.description}")
                elif isinstance(section, griffe.DocstringSectionReturns):
                    prose += [f"Returns: {item.description}" for item in section.value if item.description]
            return "\n\n".join(prose).strip(), notes
    return text, {}
