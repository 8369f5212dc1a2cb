"""Programs and files as the releases offered them. Never weaken these tests.

`files/` holds tiny networks with seeded random weights, HEFs with no weights from
tests/support/hefs.py, and what 0.1 (commit c8d8cda) wrote from them: `packed/`, `split_*/`,
`prompts.json`, and the settings in `configured/`. `files/0.2/` holds what 0.2 (commit eba107e)
wrote. `recorded/` holds what each answered, as `observing.py` reads it, beside each case's
arguments. Neither folder is ever regenerated: a later release adds files of its own.

Only public names are imported here, and no other module of tests/.
"""
