//! Tests that need root or other programs. `tests/system/run` installs those, and runs these. Those
//! of loop devices go one at a time, so that a device that one detaches is not given to another meanwhile.

mod browser;
mod fio;
mod guest;
mod lab;
mod loop_device;
mod monitoring;

/// A program that `tests/system/install` has put in the target folder.
fn peer(path: &str) -> std::process::Command {
    std::process::Command::new(
        std::path::Path::new(&std::env::var("SSDRIG_PEERS").expect("run tests/system/run"))
            .join(path),
    )
}
