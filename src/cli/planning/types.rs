//! The storage types that a token's weights are in.

use std::collections::BTreeMap;

use expert_arena::internal::GgmlType;

use expert_arena::internal::gguf::experts::is_experts;
use expert_arena::internal::gguf::tensor::Tensor;

/// A storage type, with the rows of the tensor of which a token reads most.
pub(crate) struct TypeInUse {
    pub kind: GgmlType,
    pub width: u64,
    pub row_bytes: u64,
    /// Of the bytes that a token reads.
    pub share: f64,
}

pub(crate) fn types_in<'a>(tensors: impl Iterator<Item = &'a Tensor>, top_k: u64) -> Vec<TypeInUse> {
    let read_per_token = |tensor: &Tensor| {
        if is_experts(tensor) { tensor.as_part().bytes * top_k.min(tensor.experts()) } else { tensor.bytes }
    };
    let mut by_kind = BTreeMap::<GgmlType, Vec<&Tensor>>::new();
    let mut total = 0;
    for matrix in tensors.filter(|tensor| tensor.shape.len() > 1 && tensor.bytes > 0) {
        by_kind.entry(matrix.kind).or_default().push(matrix);
        total += read_per_token(matrix);
    }
    let mut types = Vec::new();
    for (kind, matrices) in by_kind {
        let bytes: u64 = matrices.iter().copied().map(read_per_token).sum();
        let most_read = matrices.into_iter().max_by_key(|matrix| read_per_token(matrix)).expect("no list is empty");
        let width = most_read.dimension(0);
        let row_bytes = width / kind.block_values() * kind.block_bytes();
        types.push(TypeInUse { kind, width, row_bytes, share: bytes as f64 / total as f64 });
    }
    types
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_type_counts_for_the_bytes_that_one_token_reads() {
        let tensors = [
            ("blk.0.attn_norm.weight", vec![512], GgmlType::F32),
            ("blk.0.attn_k.weight", vec![32, 16], GgmlType::Q8_0),
            ("blk.0.attn_q.weight", vec![64, 64], GgmlType::Q8_0),
            ("blk.0.ffn_up_exps.weight", vec![256, 51, 100], GgmlType::Q4_K),
        ]
        .map(|(name, shape, kind)| Tensor::new(name.to_owned(), shape, kind.number()).unwrap());
        let found = types_in(tensors.iter(), 2);
        let found: Vec<_> = found.iter().map(|used| (used.kind, used.width, used.row_bytes, used.share)).collect();
        assert_eq!(found, [(GgmlType::Q8_0, 64, 68, 0.25), (GgmlType::Q4_K, 256, 144, 0.75)]);
    }
}
