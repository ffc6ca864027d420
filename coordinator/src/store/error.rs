//! The errors that the store (the database of runs and results) returns.

use std::io;

use ssdrig_model::damage::Damage;
use ssdrig_model::text::Complaint;
use ssdrig_proto::Malformed;

use super::FORMAT;

/// Why an operation on the store failed. Code acts on the variant, and the text is for people.
#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error("the store cannot be used: {0}")]
    Io(#[from] io::Error),
    /// The store cannot go on, usually because an earlier write failed. The text is the cause.
    #[error("the store cannot be used: {0}")]
    Failed(String),
    /// The store has been closed, or a thread panicked while it held one of the store's locks.
    #[error("the store is closed")]
    Closed,
    /// The file `store/format` names a newer format than this release reads. `may_be_damage` is set
    /// if `format.copy` disagrees, and names this release's format.
    #[error(
        "the store has format {format}, but this ssdrig reads only up to format {FORMAT}; \
         upgrade ssdrig{}",
        format_damage_hint(*may_be_damage)
    )]
    Format { format: u32, may_be_damage: bool },
    /// Stored data is missing, or cannot be read. The text says which.
    #[error("the store is damaged: {0}; run `ssdrig store repair` to save all intact data")]
    Damaged(String),
    /// The requested run is gone, and `ssdrig store repair` or a restore from a backup has recorded
    /// why.
    #[error("{0}")]
    Lost(Damage),
    /// The request has a mistake, or the store's state does not allow it.
    #[error(transparent)]
    InvalidRequest(#[from] Complaint),
    /// The requested run or baseline does not exist.
    #[error(transparent)]
    NotFound(Complaint),
    /// A backup would overwrite a file that must be kept.
    #[error("{0}")]
    Protected(String),
    /// A file outside the store cannot be written.
    #[error("{0}")]
    Unwritable(String),
    /// The store's disk has too little free space.
    #[error("{0}")]
    Full(String),
}

fn format_damage_hint(may_be_damage: bool) -> &'static str {
    if may_be_damage {
        ". If no newer ssdrig has used this home, store/format is damaged: \
         run `ssdrig store repair`"
    } else {
        ""
    }
}

impl StoreError {
    /// Returns the message without "the store cannot be used", for quoting in another message.
    pub(super) fn cause(&self) -> String {
        match self {
            Self::Io(error) => error.to_string(),
            Self::Failed(cause) => cause.clone(),
            other => other.to_string(),
        }
    }
}

impl From<sled::Error> for StoreError {
    fn from(error: sled::Error) -> Self {
        match error {
            // A file that ends too early is damaged, although sled reports it as an I/O error.
            sled::Error::Io(error) if error.kind() != io::ErrorKind::UnexpectedEof => {
                Self::Io(error)
            }
            error => Self::Damaged(format!("sled cannot read its files ({error})")),
        }
    }
}

impl From<prost::DecodeError> for StoreError {
    fn from(error: prost::DecodeError) -> Self {
        Self::Damaged(error.to_string())
    }
}

impl From<Malformed> for StoreError {
    fn from(error: Malformed) -> Self {
        Self::Damaged(error.to_string())
    }
}
