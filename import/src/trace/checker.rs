//! Checks parsed requests against ssdrig's limits, and adjusts them for replay. These rules are the
//! same for every trace format.

use std::time::Duration;

use ssdrig_model::text::Complaint;
use ssdrig_model::trace_options::TRACE_SECTOR_BYTES;
use ssdrig_model::units::{GIB, MIB, format_size};

use super::lines::TraceLine;
use super::parser::UncheckedRequest;
use super::{TraceOp, TraceRequest};

const MAX_REQUESTS: u64 = 4_000_000_000;
pub(super) const MAX_TRANSFER_BYTES: u64 = 64 * MIB;
const MAX_TRIM_BYTES: u64 = 1024 * GIB;

/// A TRIM that is longer than this is split into pieces of this size, so that each length fits in
/// 32 bits.
const TRIM_PIECE_BYTES: u64 = 2 * GIB;

/// No request may end beyond this address.
const MAX_END_BYTES: u64 = 1 << 60;

const MAX_TRACE_DAYS: u128 = 366;
const NS_PER_DAY: u128 = 86_400_000_000_000;

/// Turns the requests that a parser finds into the requests of a trace.
///
/// The reader passes each request to [`accept`](Self::accept), in the order of the file. `accept`
/// returns only the first piece of a long TRIM, so before the reader parses another line it must
/// call [`take_rest_of_trim`](Self::take_rest_of_trim), and pass any result to `accept` as well.
///
/// The times of the accepted requests start at 0 and never decrease.
#[derive(Debug, Default)]
pub(super) struct RequestChecker {
    pub accepted_count: u64,
    /// The number of requests that had an earlier time than a request above them in the file. Each
    /// was moved to the latest time so far.
    pub out_of_order_count: u64,
    pub has_several_devices: bool,
    first_device_id: Option<u64>,
    /// The time of the first request, by the trace's own clock.
    first_ns: Option<u128>,
    /// The latest time of any request so far, by the trace's own clock.
    latest_ns: u128,
    /// Whether the length of any accepted request was not a whole number of sectors.
    has_partial_sectors: bool,
    rest_of_trim: Option<UncheckedRequest>,
}

impl RequestChecker {
    /// Checks and adjusts the next request of the trace, which was parsed from `line`.
    pub fn accept(
        &mut self,
        mut request: UncheckedRequest,
        line: &TraceLine,
    ) -> Result<TraceRequest, Complaint> {
        let first_device_id = *self.first_device_id.get_or_insert(request.device_id);
        self.has_several_devices |= request.device_id != first_device_id;

        match request.op {
            TraceOp::Trim => self.split_long_trim(&mut request),
            TraceOp::Flush => {
                request.offset = 0;
                request.bytes = 0;
            }
            TraceOp::Read | TraceOp::Write => {}
        }

        let first_ns = self.first_ns.unwrap_or(request.at_ns);
        self.check_limits(&request, first_ns)?;
        self.check_not_truncated(&request, line)?;

        self.accepted_count += 1;
        self.has_partial_sectors |= !request.bytes.is_multiple_of(TRACE_SECTOR_BYTES);
        self.out_of_order_count += u64::from(request.at_ns < self.latest_ns);
        self.first_ns = Some(first_ns);
        self.latest_ns = self.latest_ns.max(request.at_ns);
        Ok(TraceRequest {
            at_ns: (self.latest_ns - first_ns) as u64,
            op: request.op,
            offset: request.offset,
            bytes: request.bytes as u32,
            depth: request.depth.map(|depth| u16::try_from(depth).unwrap_or(u16::MAX)),
        })
    }

    /// Returns what is left of the last request, if that was a TRIM which had to be split.
    pub fn take_rest_of_trim(&mut self) -> Option<UncheckedRequest> {
        self.rest_of_trim.take()
    }

    /// Returns the time from the first accepted request to the latest.
    pub fn trace_length(&self) -> Duration {
        match self.first_ns {
            Some(first_ns) => Duration::from_nanos((self.latest_ns - first_ns) as u64),
            None => Duration::ZERO,
        }
    }

    /// Shortens a long TRIM to its first piece, and keeps the rest. A TRIM that breaks a limit is
    /// left whole, so that [`check_limits`](Self::check_limits) refuses it.
    fn split_long_trim(&mut self, trim: &mut UncheckedRequest) {
        let is_within_limits =
            trim.bytes <= MAX_TRIM_BYTES && trim.offset <= MAX_END_BYTES - trim.bytes;
        if trim.bytes > TRIM_PIECE_BYTES && is_within_limits {
            self.rest_of_trim = Some(UncheckedRequest {
                offset: trim.offset + TRIM_PIECE_BYTES,
                bytes: trim.bytes - TRIM_PIECE_BYTES,
                ..*trim
            });
            trim.bytes = TRIM_PIECE_BYTES;
        }
    }

    /// Checks a request's length, address and time, and the number of requests in the trace.
    fn check_limits(&self, request: &UncheckedRequest, first_ns: u128) -> Result<(), Complaint> {
        let UncheckedRequest { at_ns, op, offset, bytes, .. } = *request;

        let max_bytes = if op == TraceOp::Trim { MAX_TRIM_BYTES } else { MAX_TRANSFER_BYTES };
        if op != TraceOp::Flush && !(1..=max_bytes).contains(&bytes) {
            return Err(Complaint::new(format!(
                "this request has {bytes} bytes, but its length must be from 1 byte to {}",
                format_size(max_bytes)
            )));
        }
        if offset > MAX_END_BYTES - bytes {
            return Err(Complaint::new(format!(
                "this request's offset of {offset} is beyond the end of any drive"
            )));
        }
        if at_ns.saturating_sub(first_ns) > MAX_TRACE_DAYS * NS_PER_DAY {
            return Err(Complaint::new(format!(
                "this request is more than {MAX_TRACE_DAYS} days after the first"
            )));
        }
        if self.accepted_count == MAX_REQUESTS {
            return Err(Complaint::new(format!(
                "a trace can have at most {MAX_REQUESTS} requests"
            )));
        }
        Ok(())
    }

    /// Refuses a last line that seems to have been cut short, as when a length of `4096` becomes
    /// `40`. Such a line still parses, so it is recognised by two signs. The line has no line
    /// ending, and its request is the first in the file whose length is not a whole number of
    /// sectors.
    fn check_not_truncated(
        &self,
        request: &UncheckedRequest,
        line: &TraceLine,
    ) -> Result<(), Complaint> {
        let others_are_whole_sectors = self.accepted_count > 0 && !self.has_partial_sectors;
        if line.lacks_line_ending
            && others_are_whole_sectors
            && !request.bytes.is_multiple_of(TRACE_SECTOR_BYTES)
        {
            return Err(Complaint::new(format!(
                "this request has {} bytes, although every other request is whole sectors",
                request.bytes
            )));
        }
        Ok(())
    }
}
