//! A drive's write cache in one run. How it was found is on record for as long as it is changed, so
//! that the next run puts it back if this one is killed.

use ssdrig_model::event::{Halt, Outcome};

use crate::errand;
use crate::guard::Claim;

#[derive(Debug)]
pub(super) struct WriteCache {
    /// `None` where the drive does not tell.
    as_found: Option<bool>,
    is_on_record: bool,
}

impl WriteCache {
    /// Finds out before the first write whether the drive takes each of the `settings`.
    pub fn rehearse(claim: &Claim, settings: impl Iterator<Item = bool>) -> Result<Self, Halt> {
        let name = &claim.enrolment().name;
        let damaged = |why| Halt::new(Outcome::Refused, format!("drive {name}: {why}"));
        let on_record = claim.records.write_cache_as_found().map_err(damaged)?;
        let mut cache =
            Self { as_found: on_record.or_else(|| read(claim)), is_on_record: on_record.is_some() };
        let other = settings.into_iter().find(|on| Some(*on) != cache.as_found);
        let tried = other.map_or(Ok(None), |on| cache.set(claim, Some(on)));
        cache.restore(claim);
        tried.map(|_| cache).map_err(|why| {
            Halt::new(
                Outcome::Refused,
                format!("the write cache of drive {name} cannot be set: {why}"),
            )
        })
    }

    /// Sets it as `wanted`, or else as it was found. Says how it is then.
    pub fn set(&mut self, claim: &Claim, wanted: Option<bool>) -> Result<Option<bool>, String> {
        let Some(on) = wanted.or(self.as_found.filter(|_| self.is_on_record)) else {
            return Ok(self.as_found.and_then(|_| read(claim)));
        };
        if !self.is_on_record && Some(on) != self.as_found {
            claim.records.set_write_cache_as_found(self.as_found)?;
            self.is_on_record = true;
        }
        let controls = claim.controls().ok_or("it is gone")?.clone();
        errand::ask(move || controls.set_write_cache(on)).map(|()| Some(on))
    }

    pub fn restore(&mut self, claim: &Claim) {
        if !self.is_on_record {
            return;
        }
        // A command could break into an erase that was left running.
        let restored = match claim.records.quarantine() {
            Some(quarantine) if quarantine.erasing => Err("it may be erasing".to_owned()),
            _ => self.set(claim, None).and_then(|_| claim.records.set_write_cache_as_found(None)),
        };
        match restored {
            Ok(()) => self.is_on_record = false,
            Err(why) => tracing::warn!(
                drive = claim.enrolment().name,
                why,
                "the write cache is not as it was found; its next run will see to that"
            ),
        }
    }
}

fn read(claim: &Claim) -> Option<bool> {
    let controls = claim.controls()?.clone();
    errand::ask(move || Ok(controls.write_cache())).ok().flatten()
}
