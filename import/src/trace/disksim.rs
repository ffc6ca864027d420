//! DiskSim's ASCII form, which MQSim took over: `TIME DEVICE SECTOR COUNT FLAGS`. The lowest bit of
//! the flags marks a read.

use ssdrig_model::text::Complaint;

use super::reader::Recognised;
use super::{Format, Op, Parser, Record, decimal_ns, number, sectors};

/// Its unit of time is 10 to this power nanoseconds.
struct Ascii(usize);

/// DiskSim counts milliseconds and MQSim nanoseconds, and the file does not say which. Times are
/// taken as DiskSim's if they have fractions, or would otherwise be under a microsecond apart.
pub(super) fn recognise(head: &[&str]) -> Recognised {
    Ascii(0).parse(head[0]).ok()?;
    let times: Vec<_> = head.iter().filter_map(|line| line.split_whitespace().next()).collect();
    let whole: Vec<u64> = times.iter().filter_map(|time| time.parse().ok()).collect();
    let length = whole.iter().max().zip(whole.iter().min()).map_or(0, |(last, first)| last - first);
    Some(
        match times.iter().any(|time| time.contains('.'))
            || length < 1000 * (whole.len() as u64).saturating_sub(1)
        {
            true => (Format::DiskSim, Box::new(Ascii(6))),
            false => (Format::MqSim, Box::new(Ascii(0))),
        },
    )
}

impl Parser for Ascii {
    fn parse(&mut self, line: &str) -> Result<Option<Record>, Complaint> {
        let mut words = line.split_whitespace();
        let [Some(time), Some(device), Some(sector), Some(count), Some(flags), None] =
            [(); 6].map(|()| words.next())
        else {
            return Err(Complaint::new("this is not TIME DEVICE SECTOR COUNT FLAGS"));
        };
        number(device, "a device")?;
        let flags = u32::from_str_radix(flags.trim_start_matches("0x"), 16)
            .map_err(|_| Complaint::new(format!("`{flags}` is not flags")))?;
        let op = if flags & 1 == 1 { Op::Read } else { Op::Write };
        Ok(Some(Record {
            at_ns: decimal_ns(time, self.0)?,
            op,
            offset: sectors(sector, "a sector")?,
            bytes: sectors(count, "a count")?,
            depth: None,
        }))
    }
}
