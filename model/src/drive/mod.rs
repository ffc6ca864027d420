//! What ssdrig knows about a drive: which one it is, how it is attached, and what it can do.

mod change;
mod lease;
mod stripe;

use std::collections::BTreeMap;
use std::fmt;

pub use change::DriveChange;
pub use lease::{Isolation, Lease};
pub use stripe::{StripeSet, StripeSetError};

use crate::ids::RunKey;
use crate::text::name_of;

/// The label that holds the path of a drive that is not enrolled.
pub const PATH_LABEL: &str = "path";

/// The start of the identity of a temporary file, which is known by its folder.
pub const FOLDER_IDENTITY_PREFIX: &str = "folder/";

/// The start of the identity of a drive that is known only by one attachment to its machine.
pub const ATTACHMENT_IDENTITY_PREFIX: &str = "attached/";

/// A description of something that a plan can run on: a block device, a file, a simulated drive or
/// a striped volume. Holding a `Drive` gives no access to the drive.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Drive {
    pub host: String,
    /// The drive's name on its host.
    pub name: String,
    /// A string that distinguishes this drive from another that is later given the same name.
    pub identity: String,
    pub medium: Medium,
    /// How the drive is attached: `nvme`, `sata`, `sas`, `usb`, `loop` and so on.
    pub bus: Option<String>,
    /// For a real drive, the host's kernel and processor. For a simulated drive, the name of the
    /// simulator model (the drive's description) that `--sim` was given.
    pub machine: Option<String>,
    /// The drive's product name.
    pub model: String,
    pub serial: Option<String>,
    pub firmware: Option<String>,
    /// The `KEY=VALUE` tags that a user gave the drive, by which a plan can select it.
    pub labels: BTreeMap<String, String>,
    /// The name of the connection to the host that the drive may share, such as a PCIe root port or
    /// a SATA controller. Drives of one host with the same link share its bandwidth.
    pub link: String,
    pub capacity_bytes: u64,
    pub sector_bytes: u32,
    /// Whether ssdrig may only read the drive: it was enrolled with `--read-only`, or `ssdrig
    /// bench` was given its path. This only describes the drive. Its own machine enforces the
    /// limit.
    pub is_read_only: bool,
    pub can_trim: bool,
    /// Whether the drive has self-tests, or `None` if it has not been asked. A run asks before its
    /// first write.
    pub can_self_test: Option<bool>,
    pub erase_support: EraseSupport,
    pub cache: WriteCacheSupport,
    /// Why the drive cannot be used at the moment, or `None` if it can.
    pub outage: Option<Outage>,
    /// The host's kernel and PCIe settings for the drive, as they were when a run began to use it.
    /// This is set only for a block device in a run.
    pub setup: Option<HostSetup>,
    /// How a report shows the drive. This is set just before a report is drawn, and is never stored
    /// or sent.
    pub look: Option<Box<DriveLook>>,
}

/// The name and the colour that a drive has throughout one report.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct DriveLook {
    pub name: String,
    /// The drive's place among those of the report, which chooses its colour.
    pub position: usize,
    pub is_highlighted: bool,
}

impl Drive {
    /// Describes a drive of which nothing but its name and its medium is known.
    pub fn named(host: String, name: String, medium: Medium) -> Self {
        Self {
            host,
            name,
            identity: String::new(),
            medium,
            bus: None,
            machine: None,
            model: String::new(),
            serial: None,
            firmware: None,
            labels: BTreeMap::new(),
            link: String::new(),
            capacity_bytes: 0,
            sector_bytes: 512,
            is_read_only: false,
            can_trim: false,
            can_self_test: None,
            erase_support: EraseSupport::default(),
            cache: WriteCacheSupport::Unknown,
            outage: None,
            setup: None,
            look: None,
        }
    }

    /// The drive's name across the lab: `host/name`.
    pub fn address(&self) -> String {
        format!("{}/{}", self.host, self.name)
    }

    /// Whether this is the file that `ssdrig bench` made in a folder.
    pub fn is_temporary_file(&self) -> bool {
        self.identity.starts_with(FOLDER_IDENTITY_PREFIX)
    }

    /// Returns the path that `ssdrig bench` was given, if the drive is not enrolled and so has no
    /// name by which a command could find it.
    pub fn benched_path(&self) -> Option<&str> {
        if !self.is_temporary_file() && !self.is_read_only {
            return None;
        }
        self.labels.get(PATH_LABEL).map(String::as_str)
    }

    /// Whether both describe the same drive, under the same name on the same host.
    pub fn is_same_drive(&self, other: &Self) -> bool {
        self.host == other.host && self.name == other.name && self.identity == other.identity
    }

    /// The key under which the drive's history is kept. A real drive's key is its identity, so the
    /// drive keeps its history when it moves to another slot or host. Simulated drives of one
    /// simulator model all have the same identity, so their key is their address.
    pub fn history_key(&self) -> String {
        if self.is_simulated() { self.address() } else { self.identity.clone() }
    }

    /// Whether the drive's agent would refuse to use it, even after any other run has finished with
    /// it.
    pub fn is_out_of_service(&self) -> bool {
        self.outage.as_ref().is_some_and(|outage| outage.kind != OutageKind::Held)
    }

    /// Whether a later run can find the drive, with the data that this one left on it.
    pub fn outlives_run(&self) -> bool {
        !self.is_simulated() && !self.is_temporary_file() && self.benched_path().is_none()
    }

    /// Whether the drive's identity lasts only while it stays attached, as a loop device's does.
    pub fn has_passing_identity(&self) -> bool {
        self.identity.starts_with(ATTACHMENT_IDENTITY_PREFIX)
    }

    pub fn is_simulated(&self) -> bool {
        self.medium == Medium::Simulated
    }

    /// Whether ssdrig knows the drive only from another tool's results.
    pub fn is_imported(&self) -> bool {
        self.medium == Medium::Imported
    }

    /// Whether a plan's hooks are run for this drive. A hook is an external program that acts on
    /// real equipment, so it is not run for a simulated drive.
    pub fn runs_hooks(&self) -> bool {
        !self.is_simulated()
    }

    /// Whether the drive reports the energy that it uses, and so needs no external power meter.
    pub fn has_built_in_meter(&self) -> bool {
        self.is_simulated()
    }

    /// Whether the drive is known to hold no data when a run begins.
    pub fn starts_empty(&self) -> bool {
        self.is_simulated()
    }
}

/// What a drive's I/O really goes to.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Medium {
    /// The drive is a block device.
    Device,
    /// The drive is a file, or a loop device over a file.
    File,
    Simulated,
    /// Another tool measured the drive. Its host and its name are all that is known, and the other
    /// fields of its [`Drive`] are placeholders that must not be shown.
    Imported,
}

/// The settings of the kernel and the PCIe link that decide which commands a drive gets, and how
/// fast.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct HostSetup {
    /// The device's `queue/scheduler` in sysfs.
    pub scheduler: Option<String>,
    /// The device's `queue/nomerges` in sysfs.
    pub nomerges: Option<u64>,
    /// The device's `queue/max_sectors_kb` in sysfs.
    pub max_sectors_kb: Option<u64>,
    /// The PCIe link of an NVMe drive, or of the adapter that another kind of drive is attached to.
    pub pcie: Option<PcieLink>,
}

/// How fast a device's PCIe link runs, and how fast it could.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct PcieLink {
    pub current: PcieMode,
    /// The fastest mode that the device supports. Its slot may offer less.
    pub max: PcieMode,
}

impl PcieLink {
    /// Whether the link is slower or narrower than the device supports.
    pub fn is_degraded(&self) -> bool {
        self.current.mt_per_s < self.max.mt_per_s || self.current.lanes < self.max.lanes
    }
}

/// The speed and width of a PCIe link.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct PcieMode {
    /// The speed of each lane, in millions of transfers a second.
    pub mt_per_s: u32,
    pub lanes: u32,
}

impl PcieMode {
    pub fn gt_per_s(self) -> f64 {
        f64::from(self.mt_per_s) / 1000.0
    }
}

impl fmt::Display for PcieMode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} GT/s x{}", self.gt_per_s(), self.lanes)
    }
}

/// The ways in which a drive can be erased.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct EraseSupport {
    /// The methods that can be used, with the default first.
    pub methods: Vec<EraseMethod>,
    /// Why an erase method that the drive supports cannot be used. The text is worded to follow
    /// "because", as in "it is frozen".
    pub obstacle: Option<String>,
}

/// A command that erases a whole drive.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum EraseMethod {
    /// NVMe Format NVM, with a user data erase.
    Format,
    /// NVMe Sanitize, with a block erase.
    Sanitize,
    /// ATA SECURITY ERASE UNIT.
    SecureErase,
}

impl EraseMethod {
    pub const NAMES: [(&str, Self); 3] = [
        ("format", Self::Format),
        ("sanitize", Self::Sanitize),
        ("secure-erase", Self::SecureErase),
    ];

    pub fn name(self) -> &'static str {
        name_of(&Self::NAMES, self)
    }
}

/// Whether a drive has a volatile write cache that ssdrig can turn on and off.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum WriteCacheSupport {
    #[default]
    Unknown,
    Absent,
    Switchable,
}

impl WriteCacheSupport {
    pub const NAMES: [(&str, Self); 3] =
        [("unknown", Self::Unknown), ("absent", Self::Absent), ("switchable", Self::Switchable)];

    pub fn name(self) -> &'static str {
        name_of(&Self::NAMES, self)
    }

    /// Whether the cache can be put in the given state. A cache that is absent counts as off.
    pub fn can_be_set_to(self, on: bool) -> bool {
        match self {
            Self::Switchable => true,
            Self::Absent => !on,
            Self::Unknown => false,
        }
    }
}

/// Why a drive cannot be used at the moment.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Outage {
    pub kind: OutageKind,
    /// The cause, worded to fit inside a longer message.
    pub reason: String,
}

/// The causes of an [`Outage`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum OutageKind {
    /// A process other than the agent, such as `ssdrig run`, is running a plan on the drive.
    Held,
    /// A user has enrolled the drive for testing, but it is not attached to its machine.
    Missing,
    /// The drive has failed, or its erase was not seen to finish. It stays unusable until someone
    /// runs `ssdrig release` for it.
    Quarantined,
    /// The drive's agent has nowhere to keep results, for example because the agent's own disk is
    /// nearly full.
    Unready,
    /// The drive holds the data of the verifiable run that has this key. No other run may use it
    /// until that run is verified, or the drive is released.
    Holding(RunKey),
}

impl Outage {
    /// The key of the verifiable run whose data the drive holds, if that is what this outage is.
    pub fn holding_run(&self) -> Option<RunKey> {
        if let OutageKind::Holding(key) = self.kind { Some(key) } else { None }
    }
}

impl OutageKind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Held => "held",
            Self::Missing => "missing",
            Self::Quarantined => "quarantined",
            Self::Unready => "unready",
            Self::Holding(_) => "holding",
        }
    }
}
