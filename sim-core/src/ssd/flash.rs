//! The timing of flash: its channels, its dies, and the write buffer in front of them.
//!
//! Consecutive pages lie on consecutive dies, whatever the size of a superblock. Each die and each
//! channel serves operations in the order in which they were *booked* (had their time reserved),
//! except that reads go first if the flash can suspend.

use super::geometry::Geometry;
use crate::spec::SsdSpec;
use crate::timing::{Preemptible, Rate, ns_from_us};

/// The dies, channels and write buffer of one controller. This type tracks only when each of them
/// is busy. The FTL tracks what the pages hold.
#[derive(Debug)]
pub(super) struct Flash {
    dies: Vec<Die>,
    /// A mask that finds a page's die without a division, if the number of dies is a power of two.
    die_mask: Option<u32>,
    channels: Vec<Preemptible>,
    channel_rate: Rate,
    granule_bytes: u64,
    /// The time for a whole page, and its share of the parity, to cross a channel.
    page_transfer_ns: u64,
    /// The time for a die to sense one page.
    pub read_ns: u64,
    partial_read_ns: u64,
    /// What it costs a read to interrupt a die's other work, if it can.
    suspend_ns: Option<u64>,
    /// The time for a die to program one page and its share of the parity, outside any SLC cache.
    program_ns: u64,
    /// The time for a die to erase one block.
    erase_ns: u64,
    /// The write buffer, as a ring of slots that hold one page each. Each value is the time at
    /// which the page last put in the slot is on flash, which frees the slot.
    buffer_slot_free_ns: Vec<u64>,
    next_buffer_slot: usize,
    /// The time at which the write buffer accepts the last page that it was given.
    buffer_accepted_ns: u64,
    /// The die that erased the last block. Erases go round the dies in order.
    last_erase_die: usize,
    /// The die that copied the last page for garbage collection. Copies go round the dies in order.
    last_copy_die: usize,
    /// Whether the model is scaled down. Its superblocks are then too small to load the dies
    /// evenly, so the host's pages go round the dies in order, and all the dies share each erase.
    is_scaled: bool,
    last_host_die: usize,
    pub blocks_erased: u64,
    /// The time that the dies have worked, summed over all of them, for the power model.
    pub die_busy_ns: u64,
}

/// One NAND die, and the index of the channel that it is on.
#[derive(Debug, Clone, Copy)]
struct Die {
    resource: Preemptible,
    channel: usize,
}

/// Whether a die must sense a page from its cells before a read can transfer data from it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Sensing {
    WholePage,
    /// The read needs just one unit, which some flash can sense faster.
    OneUnit,
    /// The page is still in the die's register from the previous read.
    AlreadyDone,
}

impl Flash {
    pub fn new(ssd: SsdSpec, geometry: &Geometry) -> Self {
        let spec = ssd.flash;
        let buffer_bytes = ssd.controller.write_buffer_bytes;
        let channels = spec.channels as usize;
        let channel_rate = Rate::from_mb_per_s(spec.channel_mb_per_s);
        let new_die = |index| Die { resource: Preemptible::default(), channel: index % channels };
        let page_and_parity_bytes = f64::from(spec.page_bytes) / (1.0 - spec.parity_share);
        let buffer_slots = (buffer_bytes / u64::from(spec.page_bytes)) as usize;
        Self {
            dies: (0..spec.dies as usize).map(new_die).collect(),
            die_mask: if spec.dies.is_power_of_two() { Some(spec.dies - 1) } else { None },
            channels: vec![Preemptible::default(); channels],
            channel_rate,
            granule_bytes: geometry.granule_bytes(),
            page_transfer_ns: channel_rate.time_ns(page_and_parity_bytes as u64),
            read_ns: ns_from_us(spec.read_us),
            partial_read_ns: ns_from_us(spec.partial_read_us.unwrap_or(spec.read_us)),
            suspend_ns: spec.suspend_us.map(ns_from_us),
            program_ns: ns_from_us(spec.with_parity_us(spec.program_us)),
            erase_ns: ns_from_us(spec.erase_us),
            buffer_slot_free_ns: vec![0; buffer_slots],
            next_buffer_slot: 0,
            buffer_accepted_ns: 0,
            last_erase_die: 0,
            last_copy_die: 0,
            is_scaled: spec.is_scaled,
            last_host_die: 0,
            blocks_erased: 0,
            die_busy_ns: 0,
        }
    }

    pub fn die_count(&self) -> u32 {
        self.dies.len() as u32
    }

    /// Returns the index of the die that holds `page`.
    #[inline(always)]
    fn die_of(&self, page: u32) -> usize {
        match self.die_mask {
            Some(mask) => (page & mask) as usize,
            None => (page % self.die_count()) as usize,
        }
    }

    /// Reads `granules` from `page`, and returns the time at which they are in the controller.
    #[inline(always)]
    pub fn read(&mut self, at_ns: u64, page: u32, granules: u32, sensing: Sensing) -> u64 {
        let sense_ns = match sensing {
            Sensing::WholePage => self.read_ns,
            Sensing::OneUnit => self.partial_read_ns,
            Sensing::AlreadyDone => 0,
        };
        let transfer_ns = self.channel_rate.time_ns(u64::from(granules) * self.granule_bytes);
        self.die_busy_ns += sense_ns;

        let index = self.die_of(page);
        let die = &mut self.dies[index];
        let channel = &mut self.channels[die.channel];
        // The channel is booked from `at_ns`, although the data is not ready until it is sensed. A
        // later booking would keep other dies off the idle channel during the sensing.
        let Some(suspend_ns) = self.suspend_ns else {
            let sensed_ns = die.resource.book(at_ns, sense_ns);
            return (sensed_ns + transfer_ns).max(channel.book(at_ns, transfer_ns));
        };
        let suspend_ns = if sensing == Sensing::AlreadyDone { 0 } else { suspend_ns };
        let sensed_ns = die.resource.preempt(at_ns, sense_ns, suspend_ns);
        (sensed_ns + transfer_ns).max(channel.preempt(at_ns, transfer_ns, 0))
    }

    /// Books the programming of one page of the controller's map.
    pub fn program_map_page(&mut self, at_ns: u64) {
        self.die_busy_ns += self.program_ns;
        self.share_among_dies(at_ns, self.program_ns);
    }

    /// Books an equal share of `duration_ns` on every die, and returns the time at which they end.
    ///
    /// A real controller sends its next pages to the other dies while one is busy. Pages here go to
    /// the dies in a fixed order, so a die that had all of the work would hold up the rest.
    fn share_among_dies(&mut self, at_ns: u64, duration_ns: u64) -> u64 {
        let share_ns = duration_ns / self.dies.len() as u64;
        let mut done_ns = at_ns;
        for die in &mut self.dies {
            done_ns = done_ns.max(die.resource.book(at_ns, share_ns));
        }
        done_ns
    }

    /// Books the copying of `pages` pages for garbage collection. For each page, a die spends
    /// `read_ns_per_page` on reading the valid data that fills it, and then programs it.
    #[inline(always)]
    pub fn copy_pages(&mut self, at_ns: u64, pages: u32, read_ns_per_page: u64) {
        // The data crosses a channel twice: to the controller, and back to the flash.
        let transfer_ns = 2 * self.page_transfer_ns;
        let die_ns = read_ns_per_page + self.program_ns;

        let dies = &mut self.dies[..];
        let channels = &mut self.channels[..];
        let mut index = self.last_copy_die;
        for _ in 0..pages {
            index = next_in_ring(index, dies.len());
            let die = &mut dies[index];
            let transferred_ns = channels[die.channel].book(at_ns, transfer_ns);
            die.resource.book(transferred_ns, die_ns);
        }
        self.last_copy_die = index;
        self.die_busy_ns += die_ns * u64::from(pages);
    }

    /// Programs `page` through the write buffer. Returns the time at which the buffer accepts the
    /// page, which is later than `at_ns` if the buffer is full.
    #[inline(always)]
    pub fn program_buffered(&mut self, at_ns: u64, page: u32, program_ns: u64) -> u64 {
        let slot = self.next_buffer_slot;
        self.next_buffer_slot = next_in_ring(slot, self.buffer_slot_free_ns.len());
        // The buffer accepts pages in order, so this page cannot overtake the previous one.
        let accepted_ns = at_ns.max(self.buffer_slot_free_ns[slot]).max(self.buffer_accepted_ns);
        self.buffer_accepted_ns = accepted_ns;

        let mut die_index = self.die_of(page);
        if self.is_scaled {
            self.last_host_die = next_in_ring(self.last_host_die, self.dies.len());
            die_index = self.last_host_die;
        }
        let die = &mut self.dies[die_index];
        let transferred_ns = self.channels[die.channel].book(accepted_ns, self.page_transfer_ns);
        self.buffer_slot_free_ns[slot] = die.resource.book(transferred_ns, program_ns);
        self.die_busy_ns += program_ns;
        accepted_ns
    }

    /// Returns the time by which the write buffer has accepted every page that it was given.
    #[inline]
    pub fn buffer_accepted_ns(&self) -> u64 {
        self.buffer_accepted_ns
    }

    /// Returns the time at which the last page that the write buffer was given is on flash.
    pub fn last_page_programmed_ns(&self) -> u64 {
        let slots = self.buffer_slot_free_ns.len();
        self.buffer_slot_free_ns[(self.next_buffer_slot + slots - 1) % slots]
    }

    /// Returns the time by which every page in the write buffer is on flash.
    pub fn buffer_drained_ns(&self) -> u64 {
        self.buffer_slot_free_ns.iter().copied().max().unwrap_or(0)
    }

    /// Returns the time by which every die has finished all of its booked work.
    pub fn all_dies_free_ns(&self) -> u64 {
        self.dies.iter().map(|die| die.resource.free_ns()).max().unwrap_or(0)
    }

    /// Erases `blocks` blocks, spread over the dies. Returns the time at which the last is erased.
    pub fn erase_blocks(&mut self, at_ns: u64, blocks: u64) -> u64 {
        self.blocks_erased += blocks;
        self.die_busy_ns += blocks * self.erase_ns;
        if self.is_scaled {
            return self.share_among_dies(at_ns, blocks * self.erase_ns);
        }

        let mut done_ns = at_ns;
        for _ in 0..blocks {
            self.last_erase_die = next_in_ring(self.last_erase_die, self.dies.len());
            let die = &mut self.dies[self.last_erase_die];
            done_ns = done_ns.max(die.resource.book(at_ns, self.erase_ns));
        }
        done_ns
    }
}

/// Returns the index after `index` in a ring of `len` items, without a division.
#[inline(always)]
fn next_in_ring(index: usize, len: usize) -> usize {
    if index + 1 == len { 0 } else { index + 1 }
}
