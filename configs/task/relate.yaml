# Relation extraction: triples of a subject, a predicate and an object, with GPLinker.
task: relate
