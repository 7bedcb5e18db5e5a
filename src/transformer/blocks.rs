//! Block-sparse attention: which blocks of keys each block of queries sees.

use std::ops::Range;

#[derive(Debug, Clone, Copy)]
pub struct BlockPattern {
    pub size: usize,
    /// The first blocks, which see all and are seen by all.
    pub global: usize,
    /// Whether the last block is global too.
    pub global_last: bool,
    /// Blocks to each side.
    pub window: usize,
    pub random: usize,
    /// Without a seed every "random" block is block 0, which then counts several times.
    pub seed: Option<u64>,
    /// Sequences up to this length get full attention.
    pub dense_up_to: usize,
}

fn split_mix(value: u64) -> u64 {
    let bits = value.wrapping_add(0x9E37_79B9_7F4A_7C15);
    let bits = (bits ^ (bits >> 30)).wrapping_mul(0xBF58_476D_1CE4_E5B9);
    let bits = (bits ^ (bits >> 27)).wrapping_mul(0x94D0_49BB_1331_11EB);
    bits ^ (bits >> 31)
}

impl BlockPattern {
    pub fn max_spans(&self) -> usize {
        3 + self.random
    }

    /// The keys that a block of queries sees, in a sequence of `length` tokens.
    pub fn spans(&self, block: usize, length: usize) -> Vec<Range<usize>> {
        let blocks = length.div_ceil(self.size);
        let inner = self.global..blocks - usize::from(self.global_last);
        if length <= self.dense_up_to || !inner.contains(&block) {
            return std::iter::once(0..length).collect();
        }
        let near = block.saturating_sub(self.window).max(inner.start)..(block + self.window + 1).min(inner.end);
        let random = match self.seed {
            None => vec![0; self.random],
            Some(seed) => {
                let others = inner.clone().filter(|other| !near.contains(other));
                let mut drawn: Vec<_> = others
                    .map(|other| (split_mix((seed << 40) ^ ((block as u64) << 20) ^ other as u64), other))
                    .collect();
                if drawn.len() > self.random {
                    drawn.select_nth_unstable(self.random);
                }
                drawn.into_iter().take(self.random).map(|(_, other)| other).collect()
            }
        };
        [0..inner.start, near, inner.end..blocks]
            .into_iter()
            .chain(random.into_iter().map(|other| other..other + 1))
            .filter(|span| !span.is_empty())
            .map(|span| span.start * self.size..length.min(span.end * self.size))
            .collect()
    }
}
