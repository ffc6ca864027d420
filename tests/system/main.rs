//! Tests that need root or other programs. `tests/system/run` installs those, and runs these. Those
//! of loop devices go one at a time, so that a device that one detaches is not given to another meanwhile.

mod fio;
mod guest;
mod lab;
mod loop_device;
