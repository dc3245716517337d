// One pass of routing by agreement, and its backward pass, for a file that has defined `sweep`.
#pragma once

inline void agree(In u, In w, In poses, Out couplings, Out sums) {
  sweep(u, w, poses, Softmax{}, couplings, sums);
}

inline void agree_backward(In u, In w, In d_sums, In couplings, Out d_logits, Out d_poses) {
  sweep(u, w, d_sums, SoftmaxBackward{couplings}, d_logits, d_poses);
}
