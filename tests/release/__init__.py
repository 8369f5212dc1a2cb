"""Programs and files as commit c8d8cda offered them. Never weaken these tests.

`files/` holds tiny networks with seeded random weights, HEFs with no weights from tests/hefs.py,
and what that commit wrote from them: `packed/`, `split_*/`, `prompts.json`, and the settings in
`configured/`. `recorded/` holds what it answered, as `observing.py` reads it, beside each case's
arguments. Neither folder is ever regenerated: a later release adds files of its own.

Only public names are imported here, and no other module of tests/.
"""
