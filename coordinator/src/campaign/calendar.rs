//! When a campaign comes due, and by when each of its nights must end.

use std::time::{Duration, SystemTime};

use croner::Cron;
use jiff::civil::Time;
use jiff::tz::TimeZone;
use jiff::{Timestamp, ZonedDateTime};
use ssdrig_model::units::parse_duration;

/// A time that is seen this long after it came, as when the machine was asleep, was missed.
const LATE: Duration = Duration::from_secs(300);

/// How long a night may last, unless its campaign says.
const USUAL_LENGTH: Duration = Duration::from_secs(24 * 3600);

/// The most times that are gone through at once.
const MAX_CAUGHT_UP: usize = 100_000;

#[derive(Debug, Clone)]
pub(crate) struct Calendar {
    cron: Cron,
    zone: TimeZone,
    finish: Finish,
}

#[derive(Debug, Clone, Copy)]
enum Finish {
    After(Duration),
    At(Time),
}

/// A time at which a night is to begin.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Occasion {
    pub due: SystemTime,
    /// Whether the coordinator was not there for it, and how many earlier times passed likewise.
    pub was_missed: bool,
    pub missed_before: usize,
}

impl Occasion {
    pub fn on_request(now: SystemTime) -> Self {
        Self { due: now, was_missed: false, missed_before: 0 }
    }
}

impl Calendar {
    pub fn new(schedule: &str, zone: &str, finish_by: Option<&str>) -> Result<Self, String> {
        let cron = schedule.trim().parse().map_err(|error| {
            format!("`{schedule}` is not a schedule ({error}); write it like \"0 2 * * *\"")
        })?;
        let zone = TimeZone::get(zone.trim()).map_err(|_| {
            format!("`{zone}` is not a time zone; write it like \"Europe/Berlin\" or \"UTC\"")
        })?;
        let finish = match finish_by.map(str::trim) {
            None => Some(Finish::After(USUAL_LENGTH)),
            Some(time) if time.contains(':') => Time::strptime("%H:%M", time).ok().map(Finish::At),
            Some(length) => {
                parse_duration(length).ok().filter(|it| !it.is_zero()).map(Finish::After)
            }
        };
        Ok(Self {
            cron,
            zone,
            finish: finish
                .ok_or("`finish_by` is a time such as \"07:00\", or a duration such as \"5h\"")?,
        })
    }

    pub fn pattern(&self) -> String {
        self.cron.to_string()
    }

    pub fn zone_name(&self) -> &str {
        self.zone.iana_name().unwrap_or("UTC")
    }

    fn local(&self, time: SystemTime) -> ZonedDateTime {
        Timestamp::try_from(time).unwrap_or_default().to_zoned_datetime(self.zone.clone())
    }

    pub fn show(&self, time: SystemTime) -> String {
        self.local(time).strftime("%Y-%m-%dT%H:%M:%S%:z").to_string()
    }

    pub fn after(&self, time: SystemTime) -> impl Iterator<Item = SystemTime> {
        let seconds = time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_secs();
        let start = self.local(SystemTime::UNIX_EPOCH + Duration::from_secs(seconds));
        self.cron
            .iter_after(start)
            .flat_map(|it| SystemTime::try_from(it.timestamp()))
            .filter(move |it| *it > time)
    }

    /// The latest of its times since it was last `seen`, for a coordinator that has been up since `began`.
    pub fn due(&self, seen: SystemTime, began: SystemTime, now: SystemTime) -> Option<Occasion> {
        let (missed_before, due) = self
            .after(seen)
            .take_while(|time| *time <= now)
            .take(MAX_CAUGHT_UP)
            .enumerate()
            .last()?;
        Some(Occasion { due, was_missed: due < began || due + LATE < now, missed_before })
    }

    pub fn finish_by(&self, due: SystemTime) -> SystemTime {
        match self.finish {
            Finish::After(length) => due + length,
            Finish::At(time) => {
                let today = self.local(due).date();
                let days = [Some(today), today.tomorrow().ok()].into_iter().flatten();
                let mut times = days.filter_map(|day| {
                    self.zone.to_timestamp(day.to_datetime(time)).ok()?.try_into().ok()
                });
                times.find(|it: &SystemTime| *it > due).unwrap_or(due + USUAL_LENGTH)
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(text: &str) -> SystemTime {
        text.parse::<Timestamp>().unwrap().try_into().unwrap()
    }

    /// The nights of a coordinator that looks every minute for three days from `start`.
    fn nights(start: &str) -> Vec<String> {
        let calendar = Calendar::new("30 2 * * *", "Europe/Berlin", None).unwrap();
        let mut seen = at(start);
        let mut nights = Vec::new();
        for now in (0..3 * 24 * 60).map(|minute| at(start) + Duration::from_secs(60 * minute + 7)) {
            if let Some(occasion) = calendar.due(seen, at(start), now) {
                assert!(!occasion.was_missed && occasion.missed_before == 0);
                seen = occasion.due;
                nights.push(calendar.show(seen));
            }
        }
        nights
    }

    #[test]
    fn a_time_that_spring_skips_comes_once_at_the_end_of_the_gap() {
        assert_eq!(
            nights("2027-03-26T12:00Z"),
            ["2027-03-27T02:30:00+01:00", "2027-03-28T03:00:00+02:00", "2027-03-29T02:30:00+02:00"]
        );
    }

    #[test]
    fn a_time_that_autumn_repeats_comes_once() {
        assert_eq!(
            nights("2027-10-29T12:00Z"),
            ["2027-10-30T02:30:00+02:00", "2027-10-31T02:30:00+02:00", "2027-11-01T02:30:00+01:00"]
        );
    }

    #[test]
    fn a_coordinator_that_was_down_finds_its_last_time_and_counts_the_rest() {
        let calendar = Calendar::new("0 22 * * *", "Europe/Berlin", Some("7:00")).unwrap();
        let now = at("2027-03-27T21:00:30Z");
        let occasion = calendar.due(at("2027-03-25T12:00Z"), now, now).unwrap();
        assert_eq!(
            occasion,
            Occasion { due: at("2027-03-27T21:00Z"), was_missed: true, missed_before: 2 }
        );
        assert_eq!(calendar.show(calendar.finish_by(occasion.due)), "2027-03-28T07:00:00+02:00");
    }
}
