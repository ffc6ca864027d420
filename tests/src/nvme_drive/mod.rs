//! A scriptable NVMe drive behind Linux's own NVMe driver, for what qemu's drive cannot do.
//!
//! The drive is an NVMe/TCP target in the test's own process, which the kernel connects to over
//! loopback. To ssdrig, nvme-cli and smartctl it is then an ordinary `/dev/nvmeXnY`. Use it only in
//! a [guest](crate::guest), because it stays attached until the guest powers off.
//!
//! Opcodes and offsets are written here as the specifications' numbers, and nothing is shared with
//! the code under test. A test should also hold ssdrig's figures equal to those of another tool, so
//! that a mistake which is made both here and in ssdrig cannot pass.

mod controller;
mod logs;
mod tcp;

use std::fs::{self, File};
use std::io::Write;
use std::net::TcpListener;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard};

pub use self::controller::{Controller, OcpLog, SECTOR_BYTES, SelfTestEnding};
use crate::eventually;

/// A test drive that is attached to the kernel.
#[derive(Debug)]
pub struct NvmeDrive {
    controller: Arc<Mutex<Controller>>,
    /// The device node of each namespace, in order.
    pub paths: Vec<String>,
}

impl NvmeDrive {
    /// Attaches a drive that behaves as `controller` says, and waits for its device nodes.
    pub fn attach(controller: Controller) -> Self {
        assert!(crate::guest::is_inside(), "a test drive is attached only in a guest");
        let serial = controller.serial;
        let namespace_count = controller.namespace_count;
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        // The keep-alive timeout is long, because an emulated guest may be very slow.
        let options = format!(
            "transport=tcp,traddr=127.0.0.1,trsvcid={},nqn={},keep_alive_tmo=600",
            listener.local_addr().unwrap().port(),
            controller.subsystem_name()
        );

        let controller = Arc::new(Mutex::new(controller));
        let served = Arc::clone(&controller);
        std::thread::spawn(move || {
            // The kernel makes one connection for each queue.
            for stream in listener.incoming().flatten() {
                let controller = Arc::clone(&served);
                std::thread::spawn(move || tcp::serve_queue(stream, &controller));
            }
        });
        let mut fabrics = File::options().read(true).write(true).open("/dev/nvme-fabrics").unwrap();
        fabrics.write_all(options.as_bytes()).unwrap();

        let mut paths = Vec::new();
        eventually("the test drive's namespaces", || {
            paths = device_nodes(serial);
            paths.len() == namespace_count as usize
        });
        Self { controller, paths }
    }

    /// Gives the test the drive's state, to read or to change. The drive answers nothing meanwhile.
    pub fn controller(&self) -> MutexGuard<'_, Controller> {
        self.controller.lock().unwrap()
    }
}

/// Returns the nodes of the namespaces of the drive with this `serial`, in the order of their ids.
fn device_nodes(serial: &str) -> Vec<String> {
    let mut found = Vec::new();
    for entry in fs::read_dir("/sys/block").unwrap().flatten() {
        let read = |name: &str| fs::read_to_string(entry.path().join(name)).unwrap_or_default();
        let node = format!("/dev/{}", entry.file_name().display());
        if read("device/serial").trim() == serial && Path::new(&node).exists() {
            found.push((read("nsid"), node));
        }
    }
    found.sort();
    found.into_iter().map(|(_, node)| node).collect()
}

/// Writes `value` at `offset`, as a little-endian field of `bytes` bytes.
fn put(data: &mut [u8], offset: usize, bytes: usize, value: u64) {
    data[offset..offset + bytes].copy_from_slice(&u128::from(value).to_le_bytes()[..bytes]);
}

/// Reads the little-endian field of `bytes` bytes, at most 8, at `offset`.
fn get(data: &[u8], offset: usize, bytes: usize) -> u64 {
    let mut field = [0; 8];
    field[..bytes].copy_from_slice(&data[offset..offset + bytes]);
    u64::from_le_bytes(field)
}
