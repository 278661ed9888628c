"""Python runs this in each process that a test starts. Prefect's own commands then load a third faster."""

import atexit
import gc

gc.set_threshold(50_000, 50)
atexit.register(gc.freeze)
