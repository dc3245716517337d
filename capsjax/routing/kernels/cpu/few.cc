// The dense votes of a batch that is too small to fill the lanes, which hold children instead.
//
// These votes are smaller than the transforms, so they are stored, and the transforms are read once
// in each direction, just as the layer keeps them: [parents · dim, CHILD_DIM, children].
#include "call.h"
#include "lanes.h"

constexpr int D = CHILD_DIM;

using Vector = Table<1>;

// Calls use(entry of a vote, vector of children, its place in the transforms, its children, its
// transform). A task owns some children.
template <class Use>
void each(Threads threads, Array<const float> transforms, Use use) {
  long entries = transforms.sides[0], children = transforms.sides[2];
  long vectors = divide_up(children, L), size = divide_up(vectors, threads.count());
  threads.run(divide_up(vectors, size), [=](long task, NoScratch&) {
    for (long entry = 0; entry < entries; entry++) {
      for (long v = task * size; v < smaller((task + 1) * size, vectors); v++) {
        long place = entry * D * children + v * L, count = children - v * L;
        Table<D> transform;
        UNROLLED for (int d = 0; d < D; d++) {
          transform[d] = load_some(transforms.items + place + d * children, count);
          prefetch(transforms.items + place + (D + d) * children);
        }
        use(entry, v, place, count, transform);
      }
    }
  });
}

// The poses are [batch, vectors of children, D], and the votes [batch, those, parents · dim].
static void vote(Threads threads, Array<const Table<D>> poses, Array<const float> transforms,
                 Array<Vector> votes) {
  long vectors = poses.sides[1], entries = transforms.sides[0];
  each(threads, transforms, [=](long entry, long v, long, long, const Table<D>& transform) {
    for (long n = v; n < poses.size; n += vectors) {
      votes[n * entries + entry][0] = dot(poses[n], transform);
    }
  });
}

static void vote_backward(Threads threads, Array<const Table<D>> poses,
                          Array<const float> transforms, Array<const Vector> d_votes,
                          Array<Table<D>> d_poses, Array<float> d_transforms) {
  long vectors = poses.sides[1], entries = transforms.sides[0], children = transforms.sides[2];
  for (long n = 0; n < d_poses.size; n++) clear(d_poses[n]);
  each(threads, transforms,
       [=](long entry, long v, long place, long count, const Table<D>& transform) {
         Table<D> d_transform = {};
         for (long n = v; n < poses.size; n += vectors) {
           Lanes d_vote = d_votes[n * entries + entry][0];
           prefetch(d_votes.items + n * entries + entry + 1);
           UNROLLED for (int d = 0; d < D; d++) {
             d_transform[d] += d_vote * poses[n][d];
             d_poses[n][d] += d_vote * transform[d];
           }
         }
         UNROLLED for (int d = 0; d < D; d++) {
           store_some(d_transform[d], d_transforms.items + place + d * children, count);
         }
       });
}
