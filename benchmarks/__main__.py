import subprocess
import sys

ALL = (
    "startup",
    "exact_tests",
    "calibration",
    "validity",
    "bills",
    "readers",
    "measures",
    "quantiles",
    "copying",
    "speed",
    "scale",
    "throttling",
    "workers",
    "agents",
    "view",
    "demo",
)

for name in sys.argv[1:] or ALL:
    print(f"\n# {name}", flush=True)
    subprocess.run([sys.executable, "-m", f"benchmarks.{name}"], check=True)
