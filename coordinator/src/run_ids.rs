//! Run numbers. The coordinator and every local run of a home count on one locked file, so a local
//! run has its number from the start, without the store.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use ssdrig_model::ids::RunId;

#[derive(Debug, Clone)]
pub struct RunIds(PathBuf);

impl RunIds {
    pub fn in_home(home: &Path) -> Self {
        Self(home.join("last-run"))
    }

    /// The last number that was given.
    pub fn last(&self) -> io::Result<RunId> {
        self.lock().map(|(_, last)| RunId(last))
    }

    /// A number that has not been given before, and is above `floor`. If the file is lost, a local
    /// run may get a number that the store has, and the store then gives it another.
    pub fn next(&self, floor: RunId) -> io::Result<RunId> {
        let (file, last) = self.lock()?;
        let next = last.max(floor.0) + 1;
        write(&file, next).map(|()| RunId(next))
    }

    /// Has all numbers up to `floor` count as given.
    pub(crate) fn raise_to(&self, floor: RunId) -> io::Result<()> {
        let (file, last) = self.lock()?;
        if last < floor.0 { write(&file, floor.0) } else { Ok(()) }
    }

    fn lock(&self) -> io::Result<(File, u64)> {
        let mut file =
            File::options().read(true).write(true).create(true).truncate(false).open(&self.0)?;
        file.lock()?;
        let mut last = Vec::new();
        file.read_to_end(&mut last)?;
        Ok((file, String::from_utf8_lossy(&last).trim().parse().unwrap_or(0)))
    }
}

fn write(file: &File, last: u64) -> io::Result<()> {
    file.write_all_at(format!("{last:20}\n").as_bytes(), 0)?;
    file.sync_data()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rivals_never_get_the_same_number() {
        let home = tempfile::tempdir().unwrap();
        let ids = RunIds::in_home(home.path());
        let take = || (0..10).map(|_| ids.next(RunId(5)).unwrap().0).collect::<Vec<_>>();
        let mut all: Vec<_> = std::thread::scope(|scope| {
            [(); 4]
                .map(|()| scope.spawn(take))
                .into_iter()
                .flat_map(|it| it.join().unwrap())
                .collect()
        });
        all.sort_unstable();
        assert_eq!(all, (6..46).collect::<Vec<_>>());
    }
}
