"""`xct methods`."""

from typing import Annotated

from typer import Argument

from xct.cli.options import describe


def command(name: Annotated[str | None, Argument(help="Show this method's settings and recipes.")] = None) -> None:
    """List the installed methods, or one method's settings."""
    from xct import registry
    from xct.cli.display import show_facts
    from xct.recipe import named_recipes

    if name is None:
        rows = {
            ", ".join(method.names): method.spec.summary if method.spec else f"Failed to load: {method.fault}"
            for method in registry.methods()
        }
    else:
        name, spec = registry.find(name)
        rows = {name: spec.summary, "--recipe": ", ".join(named_recipes(spec)) or "a TOML file"}
        rows |= {f"--set {key}=": describe(field) for key, field in spec.settings.model_fields.items()}
    show_facts(rows, as_json=False)
