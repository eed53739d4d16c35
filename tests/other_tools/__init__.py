"""What LIBLINEAR, skl2onnx and ART write, for tests that must also run without those tools.

Each module here names the jobs that it gives to one tool, and `samples/` holds the results with the
versions that made them. A test gets a result through a fixture, so it runs on the stored sample,
and again on a fresh one if the tool is installed. `make live` installs the tools and runs those
tests. To store a new job, then run `.venv/live/bin/python -m tests.other_tools`.
"""
