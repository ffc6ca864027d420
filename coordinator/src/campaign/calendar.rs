//! A cron schedule in a time zone: when a campaign comes due, and when each night (one scheduled
//! execution of a campaign) must end.

use std::time::{Duration, SystemTime};

use croner::Cron;
use jiff::civil::{Date, Time};
use jiff::tz::TimeZone;
use jiff::{Timestamp, ZonedDateTime};
use ssdrig_model::text::TomlFile;
use ssdrig_model::units::parse_duration;

/// A scheduled time counts as missed if the coordinator notices it more than this long afterwards,
/// for example because the machine was asleep.
const MAX_LATENESS: Duration = Duration::from_secs(300);

/// How long a night may last if its campaign has no `finish_by`.
const DEFAULT_NIGHT_LENGTH: Duration = Duration::from_secs(24 * 3600);

/// The most scheduled times that one call of [`Calendar::due`] looks at.
const MAX_TIMES_SCANNED: usize = 100_000;

/// The schedule of a campaign or of the backups.
#[derive(Debug, Clone)]
pub(crate) struct Calendar {
    cron: Cron,
    zone: TimeZone,
    finish_by: FinishBy,
}

/// When a night must end.
#[derive(Debug, Clone, Copy)]
enum FinishBy {
    /// The night must end this long after it was due.
    Duration(Duration),
    /// The night must end when the local clock next shows this time.
    TimeOfDay(Time),
}

impl FinishBy {
    fn parse(text: &str) -> Option<Self> {
        if text.contains(':') {
            return Time::strptime("%H:%M", text).ok().map(Self::TimeOfDay);
        }
        let length = parse_duration(text).ok()?;
        if length.is_zero() { None } else { Some(Self::Duration(length)) }
    }
}

/// The time at which a night was due to start.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct DueTime {
    pub time: SystemTime,
    /// Whether the coordinator was down or asleep at that time.
    pub was_missed: bool,
    /// How many scheduled times before this one also passed without a night.
    pub earlier_times_missed: usize,
}

impl DueTime {
    /// Makes the due time of a night that someone has asked for `now`.
    pub fn on_request(now: SystemTime) -> Self {
        Self { time: now, was_missed: false, earlier_times_missed: 0 }
    }
}

impl Calendar {
    /// Parses a cron pattern, an IANA time zone, and a campaign's `finish_by`. The error has each
    /// mistake, with the key that it is in.
    pub fn new(
        schedule: &str,
        zone: &str,
        finish_by: Option<&str>,
    ) -> Result<Self, Vec<(&'static str, String)>> {
        let cron = schedule.trim().parse().map_err(|error| {
            format!("`{schedule}` is not a schedule ({error}); write it like \"0 2 * * *\"")
        });
        let zone = TimeZone::get(zone.trim()).map_err(|_| {
            format!("`{zone}` is not a time zone; write it like \"Europe/Berlin\" or \"UTC\"")
        });
        let finish_by = match finish_by {
            None => Ok(FinishBy::Duration(DEFAULT_NIGHT_LENGTH)),
            Some(text) => FinishBy::parse(text.trim()).ok_or_else(|| {
                "`finish_by` must be a time such as \"07:00\", or a duration such as \"5h\"".into()
            }),
        };

        match (cron, zone, finish_by) {
            (Ok(cron), Ok(zone), Ok(finish_by)) => Ok(Self { cron, zone, finish_by }),
            (cron, zone, finish_by) => {
                let keys = ["schedule", "time_zone", "finish_by"].into_iter();
                let errors = keys.zip([cron.err(), zone.err(), finish_by.err()]);
                Err(errors.filter_map(|(key, error)| Some((key, error?))).collect())
            }
        }
    }

    /// Makes a calendar as [`new`](Self::new) does, from keys whose paths in `file` start with
    /// `key_prefix`. Any mistake is added to the file's. If `now` is given, it is also a mistake
    /// for the schedule never to come due after that.
    pub fn from_keys(
        file: &TomlFile,
        key_prefix: &str,
        (schedule, zone, finish_by): (&str, &str, Option<&str>),
        now: Option<SystemTime>,
    ) -> Option<Self> {
        let mistakes = match Self::new(schedule, zone, finish_by) {
            Ok(calendar) if now.is_some_and(|now| calendar.times_after(now).next().is_none()) => {
                let cause = format!("the schedule `{schedule}` never comes due; check its date");
                vec![("schedule", cause)]
            }
            Ok(calendar) => return Some(calendar),
            Err(mistakes) => mistakes,
        };
        for (key, cause) in mistakes {
            file.complain(&format!("{key_prefix}{key}"), cause);
        }
        None
    }

    /// Returns the schedule as a cron pattern.
    pub fn pattern(&self) -> String {
        self.cron.to_string()
    }

    pub fn zone_name(&self) -> &str {
        self.zone.iana_name().unwrap_or("UTC")
    }

    fn to_local(&self, time: SystemTime) -> ZonedDateTime {
        Timestamp::try_from(time).unwrap_or_default().to_zoned_datetime(self.zone.clone())
    }

    /// Formats a time in the calendar's zone, as in `2027-03-27T02:30:00+01:00`.
    pub fn format_time(&self, time: SystemTime) -> String {
        self.to_local(time).strftime("%Y-%m-%dT%H:%M:%S%:z").to_string()
    }

    /// Returns the scheduled times that are later than `time`, in order.
    pub fn times_after(&self, time: SystemTime) -> impl Iterator<Item = SystemTime> {
        let seconds = time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_secs();
        let whole_second = self.to_local(SystemTime::UNIX_EPOCH + Duration::from_secs(seconds));
        self.cron
            .iter_after(whole_second)
            .filter_map(|local| SystemTime::try_from(local.timestamp()).ok())
            .filter(move |scheduled| *scheduled > time)
    }

    /// Returns the latest scheduled time that has come by `now`, unless it has been dealt with.
    /// Every time up to `handled_until` has been dealt with.
    pub fn due(
        &self,
        handled_until: SystemTime,
        coordinator_started: SystemTime,
        now: SystemTime,
    ) -> Option<DueTime> {
        let passed = self.times_after(handled_until).take_while(|time| *time <= now);
        let (earlier_times_missed, time) = passed.take(MAX_TIMES_SCANNED).enumerate().last()?;
        let was_missed = time < coordinator_started || time + MAX_LATENESS < now;
        Some(DueTime { time, was_missed, earlier_times_missed })
    }

    /// Returns the deadline of a night that was `due` at this time.
    pub fn deadline(&self, due: SystemTime) -> SystemTime {
        let time_of_day = match self.finish_by {
            FinishBy::Duration(length) => return due + length,
            FinishBy::TimeOfDay(time_of_day) => time_of_day,
        };

        let today = self.to_local(due).date();
        if let Some(deadline) = self.time_on(today, time_of_day)
            && deadline > due
        {
            return deadline;
        }
        if let Ok(tomorrow) = today.tomorrow()
            && let Some(deadline) = self.time_on(tomorrow, time_of_day)
            && deadline > due
        {
            return deadline;
        }
        due + DEFAULT_NIGHT_LENGTH
    }

    /// Returns the moment at which the local clock shows `time_of_day` on this `day`.
    fn time_on(&self, day: Date, time_of_day: Time) -> Option<SystemTime> {
        let timestamp = self.zone.to_timestamp(day.to_datetime(time_of_day)).ok()?;
        SystemTime::try_from(timestamp).ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(text: &str) -> SystemTime {
        text.parse::<Timestamp>().unwrap().try_into().unwrap()
    }

    /// Returns the nights that a coordinator finds if it looks every minute for three days.
    fn nights(start: &str) -> Vec<String> {
        let calendar = Calendar::new("30 2 * * *", "Europe/Berlin", None).unwrap();
        let start = at(start);
        let mut handled_until = start;
        let mut nights = Vec::new();
        for minute in 0..3 * 24 * 60 {
            let now = start + Duration::from_secs(60 * minute + 7);
            if let Some(due) = calendar.due(handled_until, start, now) {
                assert!(!due.was_missed);
                assert_eq!(due.earlier_times_missed, 0);
                handled_until = due.time;
                nights.push(calendar.format_time(due.time));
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
        let due = calendar.due(at("2027-03-25T12:00Z"), now, now).unwrap();
        assert_eq!(
            due,
            DueTime { time: at("2027-03-27T21:00Z"), was_missed: true, earlier_times_missed: 2 }
        );
        assert_eq!(calendar.format_time(calendar.deadline(due.time)), "2027-03-28T07:00:00+02:00");
    }
}
