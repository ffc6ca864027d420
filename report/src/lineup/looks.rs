//! Gives each drive the one name and the one colour that it has throughout a report.

use std::collections::HashMap;
use std::fmt;

use ssdrig_model::drive::{Drive, DriveLook, Medium};
use ssdrig_model::ids::RunId;
use ssdrig_model::run::Run;
use ssdrig_model::text::Complaint;

/// A name that a user gives a drive has at most this many characters.
const MAX_NAME_CHARS: usize = 80;

/// Some drives of a report, as a user names them: `RUN`, `RUN:DRIVE` or `DRIVE`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct DriveSelector {
    pub run: Option<RunId>,
    /// A drive's name, or its `HOST/NAME`.
    pub drive: Option<String>,
}

/// How a user wants the drives of a report to be shown.
#[derive(Debug, Clone, Default)]
pub struct Wishes {
    pub names: Vec<(DriveSelector, String)>,
    pub highlighted: Vec<DriveSelector>,
}

impl DriveSelector {
    /// Selects every drive of a run.
    pub fn of_run(id: RunId) -> Self {
        Self { run: Some(id), drive: None }
    }

    pub fn matches(&self, run: RunId, drive: &Drive) -> bool {
        let is_named = |name: &String| drive.name == *name || drive.address() == *name;
        self.run.is_none_or(|wanted| wanted == run) && self.drive.as_ref().is_none_or(is_named)
    }
}

/// A word that is all digits is a run's number. A drive with such a name is written `RUN:DRIVE`.
impl From<&str> for DriveSelector {
    fn from(text: &str) -> Self {
        let text = text.trim();
        if let Ok(id) = text.parse() {
            return Self::of_run(id);
        }
        if let Some((run, drive)) = text.split_once(':')
            && let Ok(id) = run.parse()
        {
            return Self { run: Some(id), drive: Some(drive.to_owned()) };
        }
        Self { run: None, drive: Some(text.to_owned()) }
    }
}

impl fmt::Display for DriveSelector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.run, &self.drive) {
            (Some(run), Some(drive)) => write!(f, "{run}:{drive}"),
            (Some(run), None) => write!(f, "{run}"),
            (None, drive) => f.write_str(drive.as_deref().unwrap_or_default()),
        }
    }
}

impl Wishes {
    pub fn is_empty(&self) -> bool {
        self.names.is_empty() && self.highlighted.is_empty()
    }
}

/// One drive of a report, while its look is being chosen.
struct Shown<'a> {
    run: RunId,
    /// The drive's place in the report. The volumes of a striped run share one.
    position: usize,
    drive: &'a mut Drive,
}

/// Sets the look of each drive of `runs` that one of `selectors` names. The order of the selectors
/// is the order of the colours.
pub fn assign_looks<'a>(
    runs: impl IntoIterator<Item = &'a mut Run>,
    selectors: &[DriveSelector],
    wishes: &Wishes,
) -> Result<(), Complaint> {
    let mut shown = select(runs, selectors);
    let mut names = default_names(&shown);
    for (selector, name) in &wishes.names {
        let name = name.trim();
        if name.is_empty() || name.chars().count() > MAX_NAME_CHARS {
            let cause = format!("the name for `{selector}` needs 1 to {MAX_NAME_CHARS} characters");
            return Err(Complaint::new(cause));
        }
        let indices = find(&shown, selector)?;
        if indices.iter().any(|index| shown[*index].position != shown[indices[0]].position) {
            return Err(Complaint::new(format!("`{selector}` is more than one drive"))
                .help("give each its own name, as RUN:HOST/DRIVE=NAME"));
        }
        for index in indices {
            name.clone_into(&mut names[index]);
        }
    }

    let mut positions_by_name = HashMap::new();
    for (name, item) in names.iter().zip(&shown) {
        let earlier = positions_by_name.insert(name, item.position);
        if earlier.is_some_and(|position| position != item.position) {
            return Err(Complaint::new(format!("two drives would both be called `{name}`")));
        }
    }

    let mut is_highlighted = vec![false; shown.len()];
    for selector in &wishes.highlighted {
        for index in find(&shown, selector)? {
            is_highlighted[index] = true;
        }
    }
    for ((item, name), is_highlighted) in shown.iter_mut().zip(names).zip(is_highlighted) {
        let look = DriveLook { name, position: item.position, is_highlighted };
        item.drive.look = Some(Box::new(look));
    }
    Ok(())
}

fn select<'a>(
    runs: impl IntoIterator<Item = &'a mut Run>,
    selectors: &[DriveSelector],
) -> Vec<Shown<'a>> {
    let mut selected = Vec::new();
    for run in runs {
        let id = run.header.id;
        let is_striped = run.header.is_striped();
        for (bay, drive) in run.measured_drives_mut().into_iter().enumerate() {
            let selector_index = selectors.iter().position(|selector| selector.matches(id, drive));
            if let Some(selector_index) = selector_index {
                selected.push(((selector_index, if is_striped { 0 } else { bay }), id, drive));
            }
        }
    }
    selected.sort_by_key(|(order, ..)| *order);

    let mut orders: Vec<_> = selected.iter().map(|(order, ..)| *order).collect();
    orders.dedup();
    let position = |order| orders.partition_point(|other| *other < order);
    let shown = |(order, run, drive)| Shown { run, position: position(order), drive };
    selected.into_iter().map(shown).collect()
}

/// Returns the indices of the drives that `selector` names. There is at least one.
fn find(shown: &[Shown], selector: &DriveSelector) -> Result<Vec<usize>, Complaint> {
    let matches = |index: &usize| selector.matches(shown[*index].run, shown[*index].drive);
    let indices: Vec<usize> = (0..shown.len()).filter(matches).collect();
    if indices.is_empty() {
        let names = shown.iter().map(|item| item.drive.name.as_str());
        let wanted = selector.drive.as_deref().unwrap_or_default();
        let help = Complaint::unknown("drive", wanted, names).help;
        return Err(Complaint { cause: format!("the report has no drive `{selector}`"), help });
    }
    Ok(indices)
}

/// Gives each drive the first of its [`candidate_names`] that no other drive could have.
fn default_names(shown: &[Shown]) -> Vec<String> {
    let candidates: Vec<_> = shown.iter().map(candidate_names).collect();
    let mut uses: HashMap<&String, usize> = HashMap::new();
    for names in &candidates {
        for (index, name) in names.iter().enumerate() {
            if !names[..index].contains(name) {
                *uses.entry(name).or_default() += 1;
            }
        }
    }

    let mut chosen = Vec::new();
    for names in &candidates {
        let unique = names.iter().find(|name| uses[name] == 1);
        chosen.push(unique.unwrap_or(&names[names.len() - 1]).clone());
    }
    chosen
}

/// Returns the names that a drive could have, with the best for a reader first.
fn candidate_names(item: &Shown) -> Vec<String> {
    let drive = &item.drive;
    let mut names = Vec::new();
    if drive.medium == Medium::Device && !drive.model.is_empty() {
        names.push(drive.model.clone());
        if let Some(firmware) = &drive.firmware {
            names.push(format!("{}, firmware {firmware}", drive.model));
        }
    }
    names.extend([drive.name.clone(), drive.address()]);
    names.push(format!("{} (run {})", drive.name, item.run));
    names.push(format!("{} (run {})", drive.address(), item.run));
    names
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns the names of real drives, each given as its run, its name, its model and its
    /// firmware.
    fn names(drives: &[(u64, &str, &str, &str)]) -> Vec<String> {
        let real = |&(run, name, model, firmware): &(u64, &str, &str, &str)| {
            let drive = Drive::named("rig".into(), name.into(), Medium::Device);
            (RunId(run), Drive { model: model.into(), firmware: Some(firmware.into()), ..drive })
        };
        let mut drives: Vec<_> = drives.iter().map(real).collect();
        let shown = drives.iter_mut().map(|(run, drive)| Shown { run: *run, position: 0, drive });
        default_names(&Vec::from_iter(shown))
    }

    #[test]
    fn a_real_drive_is_called_by_whatever_sets_it_apart() {
        assert_eq!(names(&[(1, "a", "X", "1"), (1, "b", "Y", "1")]), ["X", "Y"]);
        assert_eq!(
            names(&[(1, "a", "X", "1"), (2, "a", "X", "2")]),
            ["X, firmware 1", "X, firmware 2"]
        );
        assert_eq!(names(&[(1, "a", "X", "1"), (1, "b", "X", "1")]), ["a", "b"]);
        assert_eq!(names(&[(1, "a", "X", "1"), (2, "a", "X", "1")]), ["a (run 1)", "a (run 2)"]);
    }
}
