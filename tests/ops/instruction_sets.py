from lit_bert.ops.devices import extension


def each_instruction_set():
    """Makes each set that this processor has the active one in turn, to compare their results."""
    before = extension.instruction_set()
    try:
        for name in extension.instruction_sets():
            extension.use_instruction_set(name)
            yield name
    finally:
        extension.use_instruction_set(before)
