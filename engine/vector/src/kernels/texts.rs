//! Strings that are added one at a time, can be read meanwhile, and become an array without a copy.
//!
//! They are kept as Arrow's views, so a short one is compared as one integer, with no second read of memory.

use arrow::array::{ByteView, MAX_INLINE_VIEW_LEN, StringViewArray};
use arrow::datatypes::ToByteSlice;

/// A view's offset has 32 bits, and a smaller block wastes less when it is the last.
const BLOCK_BYTES: usize = 4 << 20;

/// The first is the empty text.
pub struct Texts {
    views: Vec<u128>,
    blocks: Vec<Vec<u8>>,
    block_bytes: usize,
}

/// Whether the view has all of its text.
#[inline(always)]
pub fn is_inline(view: u128) -> bool {
    view as u32 <= MAX_INLINE_VIEW_LEN
}

impl Default for Texts {
    fn default() -> Self {
        Self { views: vec![0], blocks: Vec::new(), block_bytes: 0 }
    }
}

impl Texts {
    pub fn count(&self) -> usize {
        self.views.len()
    }

    pub fn bytes(&self) -> usize {
        size_of::<u128>() * self.views.capacity() + self.block_bytes
    }

    #[inline]
    pub fn push(&mut self, texts: &StringViewArray, row: usize) {
        let view = texts.views()[row];
        if is_inline(view) {
            return self.views.push(view);
        }
        let text = texts.value(row);
        if self.blocks.last().is_none_or(|block| block.capacity() - block.len() < text.len()) {
            let size = self.block_bytes.clamp(1024, BLOCK_BYTES).max(text.len());
            self.blocks.push(Vec::with_capacity(size));
            self.block_bytes += size;
        }
        let number = self.blocks.len() - 1;
        let [buffer_index, offset] = [number, self.blocks[number].len()].map(|part| part as u32);
        self.views.push(ByteView { buffer_index, offset, ..view.into() }.as_u128());
        self.blocks[number].extend_from_slice(text.as_bytes());
    }

    #[inline]
    pub fn get(&self, number: usize) -> &[u8] {
        let view = &self.views[number];
        let ByteView { length, buffer_index, offset, .. } = (*view).into();
        match is_inline(*view) {
            true => &view.to_byte_slice()[size_of::<u32>()..][..length as usize],
            false => &self.blocks[buffer_index as usize][offset as usize..][..length as usize],
        }
    }

    #[inline(always)]
    pub fn equals(&self, number: usize, texts: &StringViewArray, row: usize) -> bool {
        let view = texts.views()[row];
        if is_inline(view) { self.views[number] == view } else { self.get(number) == texts.value(row).as_bytes() }
    }

    /// Brings some texts into the processor's cache, all at once.
    pub fn warm(&self, numbers: impl Iterator<Item = usize> + Clone) {
        std::hint::black_box(numbers.clone().fold(0, |all, number| all ^ self.views[number] as u32));
        if !self.blocks.is_empty() {
            let ends = |text: &[u8]| text.first().unwrap_or(&0) ^ text.last().unwrap_or(&0);
            std::hint::black_box(numbers.fold(0, |all, number| all ^ ends(self.get(number))));
        }
    }

    #[allow(unsafe_code)]
    pub fn finish(self) -> StringViewArray {
        let blocks: Vec<_> = self.blocks.into_iter().map(arrow::buffer::Buffer::from_vec).collect();
        // SAFETY: each view is that of a valid array, or names a copy of its text. Arrow's check would read every
        // text again.
        unsafe { StringViewArray::new_unchecked(self.views.into(), blocks, None) }
    }
}
