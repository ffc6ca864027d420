//! A campaign as the store keeps it. This is a stored format, so a field's tag and type never
//! change.

use std::collections::BTreeMap;

use prost::Message;
use ssdrig_proto::v1;

/// A campaign's definition, and the state that it carries from one night (one scheduled execution
/// of a campaign) to the next.
#[derive(Clone, Message)]
pub struct StoredCampaign {
    #[prost(string, tag = "1")]
    pub name: String,
    /// The text of the campaign's file.
    #[prost(string, tag = "2")]
    pub text: String,
    #[prost(message, repeated, tag = "3")]
    pub plans: Vec<v1::PlanSource>,
    #[prost(bool, tag = "4")]
    pub paused: bool,
    /// Every scheduled time up to and including this one has been dealt with.
    #[prost(uint64, tag = "5")]
    pub handled_until_unix_ns: u64,
    /// The wear that the campaign has caused to each drive, by `Drive::history_key`. That is a real
    /// drive's identity, or a simulated drive's address.
    #[prost(btree_map = "string, message", tag = "6")]
    pub wear: BTreeMap<String, DriveWear>,
    /// The largest number of drives that the campaign has selected since it was applied.
    #[prost(uint32, tag = "7")]
    pub max_drives: u32,
}

/// How much a campaign has written to one drive, in drive writes (multiples of the drive's
/// capacity).
#[derive(Clone, Copy, PartialEq, Message)]
pub struct DriveWear {
    /// The drive writes of all the campaign's nights together.
    #[prost(double, tag = "1")]
    pub total: f64,
    /// The drive writes of the campaign's heaviest night.
    #[prost(double, tag = "2")]
    pub max_per_night: f64,
}
