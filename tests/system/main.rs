//! Tests that need root or other programs. `tests/system/run` installs those, and runs these.

mod loop_device;
