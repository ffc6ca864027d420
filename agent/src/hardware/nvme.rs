//! NVMe admin commands. The opcodes, offsets and bits are those of the NVMe Base Specification.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use ssdrig_model::drive::{EraseMethod, Erasing};
use ssdrig_model::health::Health;

use super::passthrough::{NvmeCommand, Port};
use super::{EraseError, Progress};
use crate::pause::Stopwatch;

const GET_LOG_PAGE: u8 = 0x02;
const IDENTIFY: u8 = 0x06;
const SET_FEATURES: u8 = 0x09;
const GET_FEATURES: u8 = 0x0a;
const FORMAT_NVM: u8 = 0x80;
const SANITIZE: u8 = 0x84;

/// What Identify can be asked for.
const NAMESPACE: u32 = 0x00;
const CONTROLLER: u32 = 0x01;
const ACTIVE_NAMESPACES: u32 = 0x02;
const ALLOCATED_NAMESPACES: u32 = 0x10;

const HEALTH_LOG: u32 = 0x02;
const SANITIZE_LOG: u32 = 0x81;
const VOLATILE_WRITE_CACHE: u32 = 0x06;

/// Fields of the controller's data: whether it has siblings, its optional commands, sanitize capabilities, number of
/// namespaces, format attributes and write cache.
const CMIC: usize = 76;
const OACS: usize = 256;
const SANICAP: usize = 328;
const NN: usize = 516;
const FNA: usize = 524;
const VWC: usize = 525;

/// Fields of a namespace's data: its block format, its protection, and the progress of a format.
const FLBAS: usize = 26;
const DPS: usize = 29;
const FPI: usize = 32;

/// The bit of the health log's critical warning that says only that the drive is too hot, or too
/// cold, at this moment.
pub(super) const TEMPERATURE_WARNING: u64 = 1 << 1;

/// The health log's counts of its minutes past the warning and the critical temperature, of its
/// moves into light and heavy throttling, and of its seconds in those.
const THERMAL_COUNTERS: [usize; 6] = [192, 196, 216, 220, 224, 228];

/// The statuses by which a drive declines a command without having tried it.
const REFUSALS: [(u16, &str); 15] = [
    (0x001, "Invalid Command Opcode"),
    (0x002, "Invalid Field in Command"),
    (0x00b, "Invalid Namespace or Format"),
    (0x00c, "Command Sequence Error"),
    (0x015, "Operation Denied"),
    (0x01d, "Sanitize In Progress"),
    (0x020, "Namespace is Write Protected"),
    (0x023, "Command Prohibited by Command and Feature Lockdown"),
    (0x10a, "Invalid Format"),
    (0x10b, "Firmware Activation Requires Conventional Reset"),
    (0x110, "Firmware Activation Requires NVM Subsystem Reset"),
    (0x111, "Firmware Activation Requires Controller Level Reset"),
    (0x123, "Sanitize Prohibited While Persistent Memory Region is Enabled"),
    (0x182, "Attempted Write to Read Only Range"),
    (0x286, "Access Denied"),
];

/// A machine's firmware often locks a drive against erasing as it boots, and does not do so on waking.
const CURE_FOR_REFUSAL: &str = "suspending and waking the machine often cures that";

/// When a command takes this long, Linux resets the controller. It is Linux's own default.
const TIMEOUT: Duration = Duration::from_secs(60);

const POLL_INTERVAL: Duration = Duration::from_millis(if cfg!(test) { 1 } else { 500 });

/// Data units in the health log are thousands of 512 bytes, whatever the sector size.
pub(super) const DATA_UNIT_BYTES: u64 = 512_000;

pub(super) struct Nvme<'a> {
    port: &'a dyn Port,
    namespace: u32,
    controller: Vec<u8>,
}

impl<'a> Nvme<'a> {
    pub fn new(port: &'a dyn Port) -> Result<Self, String> {
        let namespace =
            port.namespace().map_err(|error| format!("it has no namespace id: {error}"))?;
        let nvme = Self { port, namespace, controller: Vec::new() };
        Ok(Self { controller: nvme.identify(CONTROLLER, 0, TIMEOUT)?, ..nvme })
    }

    fn send(
        &self,
        what: &str,
        command: NvmeCommand,
        data: &mut [u8],
        timeout: Duration,
    ) -> Result<u32, EraseError> {
        let status = match self.port.nvme(command, data, timeout) {
            Ok((0, result)) => return Ok(result),
            // The bits above these only say whether to retry.
            Ok((status, _)) => status & 0x7ff,
            Err(error) => return Err(EraseError::unanswered(what, &error)),
        };
        let Some((_, words)) = REFUSALS.iter().find(|(code, _)| *code == status) else {
            let words = match status >> 8 {
                2 => "a media error",
                3 => "an error on the path to it",
                _ => "an error",
            };
            return Err(EraseError::Failed(format!(
                "it answered {what} with {words} (NVMe status {status:#05x})"
            )));
        };
        let mut why = format!("it refused {what} with \"{words}\" (NVMe status {status:#05x})");
        if matches!(command.opcode, FORMAT_NVM | SANITIZE) {
            why = format!("{why}; {CURE_FOR_REFUSAL}");
        }
        Err(EraseError::Refused(why))
    }

    fn identify(&self, cdw10: u32, namespace: u32, timeout: Duration) -> Result<Vec<u8>, String> {
        let mut data = vec![0; 4096];
        self.send(
            "Identify",
            NvmeCommand { opcode: IDENTIFY, namespace, cdw10, cdw11: 0 },
            &mut data,
            timeout,
        )?;
        Ok(data)
    }

    fn log(&self, page: u32) -> Result<[u8; 512], String> {
        // Its length goes in as 32-bit words, less one.
        let (mut data, cdw10) = ([0; 512], ((512 / 4 - 1) << 16) | page);
        self.send(
            "Get Log Page",
            NvmeCommand { opcode: GET_LOG_PAGE, namespace: u32::MAX, cdw10, cdw11: 0 },
            &mut data,
            TIMEOUT,
        )?;
        Ok(data)
    }

    pub fn erasing(&self) -> Result<Erasing, String> {
        let can_format = self.controller[OACS] & 0b10 != 0;
        let can_sanitize = self.controller[SANICAP] & 0b10 != 0;
        // A sanitize always takes every namespace. A format does if it or its secure erase says so.
        let offered = [
            (EraseMethod::Format, can_format, self.controller[FNA] & 0b11 != 0),
            (EraseMethod::Sanitize, can_sanitize, true),
        ];
        let mut erasing = Erasing::default();
        for (method, _, takes_all) in offered.into_iter().filter(|(_, is_offered, _)| *is_offered) {
            match if takes_all { self.other_namespace()? } else { None } {
                None => erasing.methods.push(method),
                Some(other) => {
                    _ = erasing
                        .obstacle
                        .get_or_insert(format!("its {} would also erase {other}", method.name()))
                }
            }
        }
        Ok(erasing)
    }

    /// A controller that manages namespaces may also have some that are attached elsewhere, or nowhere.
    pub fn other_namespace(&self) -> Result<Option<String>, String> {
        let manages = self.controller[OACS] & 0b1000 != 0;
        if self.controller[CMIC] & 0b10 != 0 && !manages {
            return Ok(Some("any namespaces of its other controllers".to_owned()));
        }
        if number::<4>(&self.controller, NN) == 1 {
            return Ok(None);
        }
        for kind in [ACTIVE_NAMESPACES].into_iter().chain(manages.then_some(ALLOCATED_NAMESPACES)) {
            let list = self.identify(kind, 0, TIMEOUT)?;
            let mut ids = list.as_chunks().0.iter().map(|id| u32::from_le_bytes(*id));
            if let Some(other) = ids.find(|id| ![0, self.namespace].contains(id)) {
                return Ok(Some(format!("namespace {other} of its controller")));
            }
        }
        Ok(None)
    }

    /// Formats the namespace as it is formatted now, with a user data erase.
    pub fn format(&self, timeout: Duration, progress: &Progress) -> Result<(), EraseError> {
        let data =
            self.identify(NAMESPACE, self.namespace, TIMEOUT).map_err(EraseError::Refused)?;
        let (format, protection) = (u32::from(data[FLBAS]), u32::from(data[DPS]));
        let cdw10 =
            (format & 0x1f) | ((protection & 0xf) << 5) | (1 << 9) | ((format >> 5 & 0b11) << 12);
        let command =
            NvmeCommand { opcode: FORMAT_NVM, namespace: self.namespace, cdw10, cdw11: 0 };
        let (sender, ended) = mpsc::channel();
        std::thread::scope(|scope| {
            let format = scope.spawn(move || {
                (self.send("Format NVM", command, &mut [], timeout), drop(sender)).0
            });
            while ended.recv_timeout(POLL_INTERVAL) == Err::<(), _>(RecvTimeoutError::Timeout) {
                // A drive may hold the question until it is done, which must not bring a reset.
                if data[FPI] & 0x80 != 0
                    && let Ok(now) = self.identify(NAMESPACE, self.namespace, timeout)
                    && let percent_left @ 1..=100 = now[FPI] & 0x7f
                {
                    progress.set(1.0 - f64::from(percent_left) / 100.0);
                }
            }
            format.join().expect("sending does not panic").map(drop)
        })
    }

    pub fn sanitize_estimate(&self) -> Result<Option<Duration>, String> {
        let seconds = number::<4>(&self.log(SANITIZE_LOG)?, 12) as u32;
        Ok((seconds != u32::MAX).then(|| Duration::from_secs(seconds.into())))
    }

    /// Erases every block. The command only starts that, and the log tells how it goes.
    pub fn sanitize(&self, timeout: Duration, progress: &Progress) -> Result<(), EraseError> {
        let failed = |why: &str| Err(EraseError::Failed(why.to_owned()));
        // The second bit lets a drive whose sanitize failed be brought back without another.
        let command =
            NvmeCommand { opcode: SANITIZE, cdw10: 0b010 | 1 << 3, ..NvmeCommand::default() };
        let began = Stopwatch::start();
        self.send("Sanitize", command, &mut [], TIMEOUT)?;
        while began.elapsed() < timeout {
            std::thread::sleep(POLL_INTERVAL);
            // It goes on through a reset, which may cost one answer.
            let Ok(log) = self.log(SANITIZE_LOG) else { continue };
            match log[2] & 0b111 {
                1 | 4 => return Ok(()),
                2 => progress.set(number::<2>(&log, 0) as f64 / 65_536.0),
                3 => return failed("the drive says that its sanitize failed"),
                _ => return failed("the drive accepted the sanitize, and its log shows none"),
            }
        }
        failed("the sanitize was not done at its deadline, and cannot be stopped")
    }

    pub fn has_write_cache(&self) -> bool {
        self.controller[VWC] & 1 != 0
    }

    pub fn write_cache(&self) -> Result<bool, String> {
        let command = NvmeCommand {
            opcode: GET_FEATURES,
            cdw10: VOLATILE_WRITE_CACHE,
            ..NvmeCommand::default()
        };
        Ok(self.has_write_cache() && self.send("Get Features", command, &mut [], TIMEOUT)? & 1 != 0)
    }

    /// The setting is not saved, so a power cycle undoes it.
    pub fn set_write_cache(&self, on: bool) -> Result<(), String> {
        let command = NvmeCommand {
            opcode: SET_FEATURES,
            namespace: 0,
            cdw10: VOLATILE_WRITE_CACHE,
            cdw11: on.into(),
        };
        self.send("Set Features", command, &mut [], TIMEOUT)?;
        Ok(())
    }

    pub fn health(&self) -> Result<Health, String> {
        let log = self.log(HEALTH_LOG)?;
        let counter = |offset| u64::try_from(number::<16>(&log, offset)).ok();
        // Zero is what a drive gives for a count of data that it does not keep.
        let bytes =
            |offset| counter(offset).filter(|units| *units > 0)?.checked_mul(DATA_UNIT_BYTES);
        let warnings = u64::from(log[0]);
        let throttle_count = THERMAL_COUNTERS.iter().map(|at| number::<4>(&log, *at) as u64).sum();
        Ok(Health {
            passed: Some(warnings & !TEMPERATURE_WARNING == 0),
            temperature_warning: Some(warnings & TEMPERATURE_WARNING != 0),
            throttle_count: Some(throttle_count),
            temperature_c: Some(number::<2>(&log, 1) as i64)
                .filter(|kelvin| *kelvin > 0)
                .map(|kelvin| kelvin - 273),
            spare_percent: Some(log[3].into()),
            wear_ppm: Some(u64::from(log[5]) * 10_000),
            host_bytes_read: bytes(32),
            host_bytes_written: bytes(48),
            power_on_hours: counter(128),
            unsafe_shutdowns: counter(144),
            media_errors: counter(160),
            ..Health::default()
        })
    }
}

/// The little-endian number of `BYTES` at `offset`.
fn number<const BYTES: usize>(data: &[u8], offset: usize) -> u128 {
    data[offset..offset + BYTES].iter().rfold(0, |number, byte| (number << 8) | u128::from(*byte))
}
