//! DiskSim's ASCII form, which MQSim took over: `TIME DEVICE SECTOR COUNT FLAGS`. The lowest bit of
//! the flags marks a read.

use ssdrig_model::text::Complaint;

use super::reader::Recognised;
use super::{Format, Op, Parser, Record, decimal_ns, number, sectors};

/// Each is 10 to its power nanoseconds.
const UNITS: [(&str, usize); 4] = [("ns", 0), ("us", 3), ("ms", 6), ("s", 9)];

struct Ascii {
    power: usize,
    assumed_unit: Option<&'static str>,
}

/// DiskSim has milliseconds with fractions, and MQSim whole nanoseconds. Nothing else tells them apart.
pub(super) fn recognise(head: &[&str]) -> Recognised {
    let mut mqsim = Ascii { power: 0, assumed_unit: Some("nanoseconds") };
    mqsim.parse(head[0]).ok()?;
    Some(
        match head
            .iter()
            .filter_map(|line| line.split_whitespace().next())
            .any(|time| time.contains('.'))
        {
            true => {
                (Format::DiskSim, Box::new(Ascii { power: 6, assumed_unit: Some("milliseconds") }))
            }
            false => (Format::MqSim, Box::new(mqsim)),
        },
    )
}

/// For a file with a `line` such as `# unit: us`.
pub(super) fn with_stated_unit(line: &str) -> Recognised {
    let unit = line.strip_prefix('#')?.trim().strip_prefix("unit:")?.trim();
    let (_, power) = UNITS.into_iter().find(|it| it.0 == unit)?;
    Some((
        if power == 0 { Format::MqSim } else { Format::DiskSim },
        Box::new(Ascii { power, assumed_unit: None }),
    ))
}

impl Parser for Ascii {
    fn assumed_unit(&self) -> Option<&'static str> {
        self.assumed_unit
    }

    fn parse(&mut self, line: &str) -> Result<Option<Record>, Complaint> {
        let mut words = line.split_whitespace();
        let [Some(time), Some(device), Some(sector), Some(count), Some(flags), None] =
            [(); 6].map(|()| words.next())
        else {
            return Err(Complaint::new("this is not TIME DEVICE SECTOR COUNT FLAGS"));
        };
        let flags = u32::from_str_radix(flags.trim_start_matches("0x"), 16)
            .map_err(|_| Complaint::new(format!("`{flags}` is not flags")))?;
        let op = if flags & 1 == 1 { Op::Read } else { Op::Write };
        Ok(Some(Record {
            at_ns: decimal_ns(time, self.power)?,
            device: number(device, "a device")?,
            op,
            offset: sectors(sector, "a sector")?,
            bytes: sectors(count, "a count")?,
            depth: None,
        }))
    }
}
