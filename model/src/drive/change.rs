//! The things that a step can do to a drive besides reading it. A read-only drive refuses them all.

/// A way in which a step changes a drive, or could.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum DriveChange {
    Write,
    Trim,
    Flush,
    Purge,
    WriteCache,
    SelfTest,
    /// The step runs a hook, which is an external program that can do anything to the drive.
    Hook,
    /// The step reads a power meter, which is an external program too.
    Meter,
    PowerCut,
}

impl DriveChange {
    /// Says what the step does, in words that follow "it".
    pub fn describe(self) -> &'static str {
        match self {
            Self::Write => "writes",
            Self::Trim => "sends TRIMs",
            Self::Flush => "flushes the write cache",
            Self::Purge => "erases the drive",
            Self::WriteCache => "sets the write cache",
            Self::SelfTest => "starts a self-test",
            Self::Hook => "runs a hook",
            Self::PowerCut => "cuts the drive's power",
            Self::Meter => "runs a meter's program",
        }
    }

    /// Whether the change is made by an external program, and not by ssdrig itself.
    pub fn is_external(self) -> bool {
        match self {
            Self::Hook | Self::Meter | Self::PowerCut => true,
            Self::Write
            | Self::Trim
            | Self::Flush
            | Self::Purge
            | Self::WriteCache
            | Self::SelfTest => false,
        }
    }
}
