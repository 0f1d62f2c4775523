use ggml_sys::{GGML_OP_MUL_MAT, GGML_OP_SCALE, ggml_op, ggml_tensor};
use lf_runtime::graph::gather_matmuls;

/// Tensors that live as long as the test.
fn tensor(
    name: u8,
    op: ggml_op,
    sources: &[&'static ggml_tensor],
    aliases: Option<&'static ggml_tensor>,
) -> &'static ggml_tensor {
    // SAFETY: all zeros is a leaf with no sources.
    let mut tensor: ggml_tensor = unsafe { std::mem::zeroed() };
    let pointer = |tensor: &ggml_tensor| std::ptr::from_ref(tensor).cast_mut();
    (tensor.op, tensor.ne, tensor.name[0], tensor.view_src) =
        (op, [1; 4], name as _, aliases.map_or(std::ptr::null_mut(), pointer));
    tensor.src.iter_mut().zip(sources).for_each(|(slot, source)| *slot = pointer(source));
    Box::leak(Box::new(tensor))
}

fn order(mut nodes: Vec<&'static ggml_tensor>) -> String {
    gather_matmuls(&mut nodes, GGML_OP_MUL_MAT);
    nodes.iter().map(|node| char::from(node.name[0] as u8)).collect()
}

#[test]
fn matmuls_of_one_input_move_together_unless_something_between_may_change_what_they_read() {
    let [weights, input, other] = [(); 3].map(|()| tensor(0, 0, &[], None));
    let product = |name, weights, input| tensor(name, GGML_OP_MUL_MAT, &[weights, input], None);
    let (q, k, v) = (product(b'q', weights, input), product(b'k', weights, input), product(b'v', weights, input));
    let rope = tensor(b'r', GGML_OP_SCALE, &[q], None);
    assert_eq!(order(vec![q, rope, product(b'o', weights, other), k, rope, v]), "qkvror");
    assert_eq!(order(vec![q, rope, product(b'c', rope, input), k]), "qkrc");
    assert_eq!(order(vec![q, tensor(b'i', GGML_OP_SCALE, &[input], Some(input)), k, rope, v]), "qikvr");
    assert_eq!(order(vec![q, tensor(b'w', GGML_OP_SCALE, &[weights], Some(weights)), k]), "qwk");
}
