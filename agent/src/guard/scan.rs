//! This machine's drives, enrolled or not. Looking at them changes nothing.

use std::fs::File;
use std::path::PathBuf;
use std::sync::Arc;

use ssdrig_model::drive::Drive;

use super::Enrolments;
use super::facts::Facts;
use super::identity::Identity;
use super::users::users_of;
use crate::hardware::Controls;
use crate::hardware::sysfs::{Block, Bus};

#[derive(Debug)]
pub struct Sighting {
    pub path: PathBuf,
    /// It has its enrolled name if it has one, and otherwise the kernel's.
    pub drive: Drive,
    pub is_enrolled: bool,
    /// A clause for each.
    pub users: Vec<String>,
    /// Why it cannot be told from another drive, and so cannot be enrolled.
    pub doubt: Option<String>,
    /// Why the kernel would refuse writes to it, if it would, as a clause.
    pub write_obstacle: Option<&'static str>,
}

impl Enrolments {
    pub fn scan(&self, host: &str) -> Vec<Sighting> {
        let mut blocks: Vec<_> = Block::all().into_iter().filter(Block::is_drive).collect();
        blocks.sort_by_key(|block| {
            (
                block.name().trim_end_matches(char::is_numeric).len(),
                block.name().len(),
                block.name(),
            )
        });
        let attached = Identity::of_each(blocks.clone());
        let enrolled: Vec<_> = self.list().into_iter().flatten().collect();
        let sight = |block: &Block| {
            let (path, identity) = (block.node(), Identity::of_block(block));
            let drive = facts(block).drive(host, &block.name(), identity.as_ref().ok());
            let enrolment = enrolled
                .iter()
                .find(|it| identity.as_ref() == Ok(&it.identity))
                .map(|it| it.drive(host));
            Sighting {
                is_enrolled: enrolment.is_some(),
                write_obstacle: block.write_obstacle(),
                drive: match enrolment {
                    Some(Drive { name, labels, link, outage, .. }) => {
                        Drive { name, labels, link, outage, ..drive }
                    }
                    None => drive,
                },
                users: path
                    .metadata()
                    .map(|metadata| users_of(&metadata, Some(block)))
                    .unwrap_or_default(),
                doubt: identity
                    .map_err(str::to_owned)
                    .and_then(|it| it.locate_among(&attached))
                    .err(),
                path,
            }
        };
        blocks.iter().map(sight).collect()
    }
}

/// A drive that a run has locked is asked nothing, because a command could break into its erase.
fn facts(block: &Block) -> Facts {
    let facts = Facts::of_block(block);
    if matches!(block.bus(), None | Some(Bus::Loop | Bus::Virtio)) {
        return facts;
    }
    match File::open(block.node()) {
        Ok(file) if file.try_lock_shared().is_ok() => {
            facts.with_answers(&Controls { file: Arc::new(file), block: Some(block.clone()) })
        }
        Ok(_) => facts.without_answers("it was not asked, being in a run".to_owned()),
        Err(error) => facts.without_answers(format!("it could not be asked: {error}")),
    }
}
