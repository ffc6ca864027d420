//! The time that flash takes: channels, dies, and the write buffer in front of them.
//!
//! Consecutive pages lie on consecutive dies, whatever the size of a superblock. A die and a
//! channel are each booked in the order of asking, so there is no suspend and no priority for reads.

use super::geometry::GRANULE_BYTES;
use crate::spec::FlashSpec;
use crate::timing::{Rate, Server, ns_from_us};

#[derive(Debug)]
pub(super) struct Flash {
    dies: Vec<Die>,
    /// Finds a page's die without dividing, where the number of dies is a power of two.
    die_mask: Option<u32>,
    channels: Vec<Server>,
    channel_rate: Rate,
    page_transfer_ns: u64,
    pub read_ns: u64,
    program_ns: u64,
    erase_ns: u64,
    /// For each page of the buffer, when what it last held is on flash.
    buffer_free_ns: Vec<u64>,
    next_buffer_page: usize,
    /// When it last took a page. It takes them in order.
    taken_ns: u64,
    next_die_to_erase: usize,
    next_die_to_copy: usize,
    pub blocks_erased: u64,
    /// The time that all the dies have worked.
    pub die_ns: u64,
}

#[derive(Debug, Clone, Copy)]
struct Die {
    server: Server,
    channel: usize,
}

impl Flash {
    pub fn new(spec: &FlashSpec, buffer_bytes: u64) -> Self {
        let channels = spec.channels as usize;
        let channel_rate = Rate::from_mb_per_s(spec.channel_mb_per_s);
        let die = |index| Die { server: Server::default(), channel: index % channels };
        Self {
            dies: (0..spec.dies as usize).map(die).collect(),
            die_mask: spec.dies.is_power_of_two().then_some(spec.dies - 1),
            channels: vec![Server::default(); channels],
            channel_rate,
            page_transfer_ns: channel_rate.time_ns(spec.page_bytes.into()),
            read_ns: ns_from_us(spec.read_us),
            program_ns: ns_from_us(spec.program_us),
            erase_ns: ns_from_us(spec.erase_us),
            buffer_free_ns: vec![0; (buffer_bytes / u64::from(spec.page_bytes)) as usize],
            next_buffer_page: 0,
            taken_ns: 0,
            next_die_to_erase: 0,
            next_die_to_copy: 0,
            blocks_erased: 0,
            die_ns: 0,
        }
    }

    pub fn dies(&self) -> u32 {
        self.dies.len() as u32
    }

    #[inline(always)]
    fn die_and_channel(&mut self, page: u32) -> (&mut Server, &mut Server) {
        let index = self.die_mask.map_or_else(|| page % self.dies(), |mask| page & mask);
        let die = &mut self.dies[index as usize];
        (&mut die.server, &mut self.channels[die.channel])
    }

    /// Returns when `granules` of a page are in the controller. The die must sense the page first,
    /// unless it is `open` from the read before.
    #[inline(always)]
    pub fn read(&mut self, at_ns: u64, page: u32, granules: u32, open: bool) -> u64 {
        let read_ns = if open { 0 } else { self.read_ns };
        let transfer_ns = self.channel_rate.time_ns(u64::from(granules) * GRANULE_BYTES);
        self.die_ns += read_ns;
        let (die, channel) = self.die_and_channel(page);
        // The channel is booked from now: booked for when the die is ready, it would stand idle
        // while other dies could use it.
        (die.book(at_ns, read_ns) + transfer_ns).max(channel.book(at_ns, transfer_ns))
    }

    /// Copies pages for cleaning. Each spends `read_ns` of a die's time on being gathered.
    #[inline(always)]
    pub fn copy(&mut self, at_ns: u64, pages: u32, read_ns: u64) {
        let transfer_ns = 2 * self.page_transfer_ns;
        let die_ns = read_ns + self.program_ns;
        let dies = &mut self.dies[..];
        let channels = &mut self.channels[..];
        let mut next = self.next_die_to_copy;
        for _ in 0..pages {
            next = if next + 1 == dies.len() { 0 } else { next + 1 };
            let die = &mut dies[next];
            die.server.book(channels[die.channel].book(at_ns, transfer_ns), die_ns);
        }
        self.next_die_to_copy = next;
        self.die_ns += die_ns * u64::from(pages);
    }

    /// Programs a page by way of the buffer, and returns when the buffer took it.
    #[inline(always)]
    pub fn buffer(&mut self, at_ns: u64, page: u32, program_ns: u64) -> u64 {
        let slot = self.next_buffer_page;
        self.next_buffer_page = if slot + 1 == self.buffer_free_ns.len() { 0 } else { slot + 1 };
        let taken_ns = at_ns.max(self.buffer_free_ns[slot]).max(self.taken_ns);
        self.taken_ns = taken_ns;
        let transfer_ns = self.page_transfer_ns;
        let (die, channel) = self.die_and_channel(page);
        self.buffer_free_ns[slot] = die.book(channel.book(taken_ns, transfer_ns), program_ns);
        self.die_ns += program_ns;
        taken_ns
    }

    /// When the buffer has taken all that it was given.
    #[inline]
    pub fn taken_ns(&self) -> u64 {
        self.taken_ns
    }

    /// When every page that the buffer has taken is on flash.
    pub fn drained_ns(&self) -> u64 {
        self.buffer_free_ns.iter().copied().max().unwrap_or(0)
    }

    /// When every die has done all that it was given.
    pub fn quiet_ns(&self) -> u64 {
        self.dies.iter().map(|die| die.server.free_ns).max().unwrap_or(0)
    }

    /// Returns when the last of the blocks is erased.
    pub fn erase(&mut self, at_ns: u64, blocks: u64) -> u64 {
        self.blocks_erased += blocks;
        self.die_ns += blocks * self.erase_ns;
        (0..blocks).fold(at_ns, |done_ns, _| {
            self.next_die_to_erase = (self.next_die_to_erase + 1) % self.dies.len();
            done_ns.max(self.dies[self.next_die_to_erase].server.book(at_ns, self.erase_ns))
        })
    }
}
