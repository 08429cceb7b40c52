"""Every relation and view, declared once, and how facts become their rows."""

from everycall.catalog.declare import Column, Relation
from everycall.catalog.relations import agents, baml, complete, costs, identity, models, retained, runs, trust

__all__ = ["CATALOG_VERSION", "RELATIONS", "Column", "Relation"]

CATALOG_VERSION = "v1"
RELATIONS: dict[str, Relation] = {
    relation.name: relation
    for group in (runs, complete, retained, models, identity, trust, agents, costs, baml)
    for relation in group.RELATIONS
}
