// One pass of routing by agreement, and its backward pass, for a file that has defined `Voters`
// and `sweep`. Each is an agreement, a change to every child's weights, and a weighted sum.
#pragma once

static void agree(Threads threads, Voters voters, Array<const Poses> poses,
                  Array<Weights> couplings, Array<Poses> sums) {
  sweep(threads, voters, poses, couplings, sums, [](long, int, Table<J>& x) { softmax(x); });
}

static void agree_backward(Threads threads, Voters voters, Array<const Poses> d_sums,
                           Array<const Weights> couplings, Array<Weights> d_logits,
                           Array<Poses> d_poses) {
  sweep(threads, voters, d_sums, d_logits, d_poses,
        [=](long row, int i, Table<J>& x) { softmax_backward(couplings[row][i], x); });
}
