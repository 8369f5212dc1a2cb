"""A folder for each kind of device: its files, backend, emulation, model zoo and diagnoses."""
