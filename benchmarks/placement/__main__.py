"""`python -m benchmarks.placement`, which `make bench-placement` runs."""

from benchmarks import suite

if __name__ == "__main__":
    suite.main("placement", ("trace", "planning", "kube_model", "binding", "rest", "queueing"))
