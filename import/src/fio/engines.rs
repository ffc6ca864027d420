//! Translates the options that say how a job reaches its drive: `ioengine`, `direct` and the
//! handling of errors.

use ssdrig_model::text::Complaint;

use super::option_reader::OptionReader;
use super::values;

/// How one of fio's engines sends I/O.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Engine {
    /// The engine waits for each I/O, whatever `iodepth` says.
    Synchronous,
    /// The engine queues reads and writes, but waits for each TRIM.
    Asynchronous,
    /// The engine queues NVMe commands of any kind through the kernel.
    Passthrough,
    /// The engine reaches the drive without the kernel's block layer, and queues any kind of I/O.
    UserSpace,
}

/// Takes the options, and returns the job's engine.
pub(super) fn translate(options: &mut OptionReader) -> Engine {
    let (engine, name) = options
        .take("ioengine", |name| Ok((parse_engine(name)?, name.to_owned())))
        .unwrap_or((Engine::Synchronous, String::new()));
    if engine == Engine::UserSpace {
        options.warn(format!(
            "With ioengine={name}, fio bypasses the kernel. The plan sends the same I/O through \
             the kernel, so the drive must be bound to the kernel's driver, and latency includes \
             the kernel's time."
        ));
    }
    check_direct_io(options, engine);

    let continues = options.take("continue_on_error", |kinds| Ok(!matches!(kinds, "none" | "0")));
    if options.take("ignore_error", |_| Ok(())).is_some() || continues == Some(true) {
        options.warn(
            "With continue_on_error or ignore_error, fio goes on after an I/O error. The plan \
             fails the drive at the first one.",
        );
    }
    if let Some(scheduler) = options.take("ioscheduler", |name| Ok(name.to_owned())) {
        options.warn(format!(
            "A plan cannot apply ioscheduler={scheduler}. Write it to the drive's queue/scheduler \
             in /sys/block before the run, which records it."
        ));
    }
    engine
}

fn parse_engine(name: &str) -> Result<Engine, Complaint> {
    match name {
        "psync" | "sync" | "pvsync" | "pvsync2" | "vsync" | "sg" => Ok(Engine::Synchronous),
        "libaio" | "aio" | "io_uring" | "posixaio" | "windowsaio" | "solarisaio" => {
            Ok(Engine::Asynchronous)
        }
        "io_uring_cmd" => Ok(Engine::Passthrough),
        "libblkio" | "libiscsi" | "nbd" | "rbd" => Ok(Engine::UserSpace),
        // SPDK and xNVMe are often loaded by their paths. SPDK's older plugins are `fio_plugin`.
        _ if name.contains("spdk") || name.contains("xnvme") || name.ends_with("fio_plugin") => {
            Ok(Engine::UserSpace)
        }
        "libzbc" => Err(Complaint::new("`libzbc` needs zones, which ssdrig does not support")),
        _ => Err(Complaint::new(format!("`{name}` does not send direct I/O to a drive"))),
    }
}

/// Refuses a job that asks for the page cache, and warns about one that gets it by default.
fn check_direct_io(options: &mut OptionReader, engine: Engine) {
    // The two options are opposites, and the later one applies.
    let (name, direct_value, other_name) = if options.is_set_after("buffered", "direct") {
        ("buffered", 0, "direct")
    } else {
        ("direct", 1, "buffered")
    };
    options.discard(other_name);

    if options.peek_all(name).is_empty() && engine != Engine::UserSpace {
        options.warn("Without direct=1, fio measures the page cache. The plan uses direct I/O.");
    }
    options.take(name, |text| {
        if values::parse_count(text)? == direct_value {
            return Ok(());
        }
        Err(Complaint::new(format!(
            "with {name}={text}, fio measures the page cache, and ssdrig measures only the drive"
        )))
    });
}
