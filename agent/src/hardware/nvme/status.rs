//! What the status of an NVMe completion means.

/// The Status Code Type and Status Code of a completion's status. The bits above them, such as Do
/// Not Retry, do not say what went wrong.
pub(super) const STATUS_TYPE_AND_CODE_MASK: u16 = 0x7ff;
pub(super) const STATUS_TYPE_MEDIA_ERROR: u16 = 2;
const STATUS_TYPE_PATH_ERROR: u16 = 3;

pub(super) const SANITIZE_IN_PROGRESS: u16 = 0x01d;

/// The statuses with which a drive declines a command without having tried it.
const REFUSAL_STATUSES: [(u16, &str); 18] = [
    (0x001, "Invalid Command Opcode"),
    (0x002, "Invalid Field in Command"),
    (0x00b, "Invalid Namespace or Format"),
    (0x00c, "Command Sequence Error"),
    (0x015, "Operation Denied"),
    (SANITIZE_IN_PROGRESS, "Sanitize In Progress"),
    (0x020, "Namespace is Write Protected"),
    (0x023, "Command Prohibited by Command and Feature Lockdown"),
    (0x109, "Invalid Log Page"),
    (0x10a, "Invalid Format"),
    (0x10b, "Firmware Activation Requires Conventional Reset"),
    (0x10d, "Feature Identifier Not Saveable"),
    (0x110, "Firmware Activation Requires NVM Subsystem Reset"),
    (0x111, "Firmware Activation Requires Controller Level Reset"),
    (0x11d, "Device Self-test In Progress"),
    (0x123, "Sanitize Prohibited While Persistent Memory Region is Enabled"),
    (0x182, "Attempted Write to Read Only Range"),
    (0x286, "Access Denied"),
];

/// Returns the name of a `status` with which a drive only declines a command.
pub(super) fn refusal_name(status: u16) -> Option<&'static str> {
    REFUSAL_STATUSES.iter().find(|(code, _)| *code == status).map(|(_, name)| *name)
}

/// Returns the name of a `status`, or else says what kind of error it is.
pub(super) fn describe(status: u16) -> &'static str {
    match status {
        0x004 => "Data Transfer Error",
        0x006 => "Internal Error",
        0x007 => "Command Abort Requested",
        0x01c => "Sanitize Failed",
        0x080 => "LBA Out of Range",
        0x280 => "Write Fault",
        0x281 => "Unrecovered Read Error",
        _ => refusal_name(status).unwrap_or(kind_of_error(status)),
    }
}

pub(super) fn kind_of_error(status: u16) -> &'static str {
    match status >> 8 {
        STATUS_TYPE_MEDIA_ERROR => "a media error",
        STATUS_TYPE_PATH_ERROR => "a path error",
        _ => "an error",
    }
}
