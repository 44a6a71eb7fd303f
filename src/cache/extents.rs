//! Sets of an expert's extents: the pieces that are read one by one.

use std::ops::{BitOr, Sub};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct ExtentSet(pub u8);

impl ExtentSet {
    pub(crate) const NONE: Self = Self(0);

    pub(crate) fn only(extent: usize) -> Self {
        Self(1 << extent)
    }

    pub(crate) fn first(count: usize) -> Self {
        Self(((1_u16 << count) - 1) as u8)
    }

    pub(crate) fn is_empty(self) -> bool {
        self.0 == 0
    }

    pub(crate) fn contains(self, other: Self) -> bool {
        (other - self).is_empty()
    }

    pub(crate) fn iter(self) -> impl Iterator<Item = usize> {
        (0..u8::BITS as usize).filter(move |extent| self.0 >> extent & 1 == 1)
    }
}

impl BitOr for ExtentSet {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl Sub for ExtentSet {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }
}
