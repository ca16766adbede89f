// A warp's own buffers in shared memory, through which full-size tensors pass a patch at a time. No other warp is
// involved, so the epilogue needs no wider barrier.
//
// Without staged inputs, outputs go round the SLOTS. With them, each patch's inputs land in one slot, its outputs
// overwrite them there, and the slot then takes a later patch's inputs. The last Config::BORROWED_SLOTS of the slots
// lie in a stage of the mainloop, which lends it for the length of each epilogue. One sweep reads the inputs; in
// the sweeps after it, outputs go round the slots again.
#pragma once

#include "epilogue/patch_buffer.cuh"
#if EVT_ARCH == 90
#include "ptx/tma.cuh"
#endif

// How lanes share a patch when it is stored by computed addresses.
enum class Spread {
    vectors, // VECTOR_BYTES each, which are aligned, along the rows
    along,   // one element each, along the rows
    down,    // one element each, down the columns
};

// Where an element goes, if anywhere.
template <class Index> struct Destination {
    Index offset;
    bool inside;
};

// The coordinates of a patch in a tensor map. Its spans of columns follow one another along z.
struct Box {
    int x, y, z;
    bool inside;

    template <int SPAN> DEVICE Box at(int column) const { return {x + column % SPAN, y, z + column / SPAN, inside}; }
};

template <class Config, int SLOTS, int INPUT_BYTES, bool USES_TMA> struct Staging {
    static constexpr int OWN_SLOTS = SLOTS - Config::BORROWED_SLOTS, SLOT_BYTES = Config::STAGING_BYTES / OWN_SLOTS;
    static constexpr bool HAS_INPUTS = INPUT_BYTES > 0;
    static constexpr bool STORES_ONCE = Config::RAGGED == Ragged::depth; // all the groups' results would flood L2
    Shared base, barriers, borrowed;
    u32 slot, phases;
    bool holds_inputs; // the slot has not been written since its inputs landed
    bool goes_round;   // the tile has no more inputs
    bool needs_fence;  // threads have touched it since the last fence against TMA

    DEVICE Shared slot_address(u32 index) const {
        return SLOTS == OWN_SLOTS || index < OWN_SLOTS ? base + index * SLOT_BYTES
                                                       : borrowed + (index - OWN_SLOTS) * SLOT_BYTES;
    }

    template <int PENDING> DEVICE void wait_for_stores() const {
#if EVT_ARCH == 90
        if constexpr (USES_TMA)
            if (elect_one())
                tma_store_wait<PENDING>();
#endif
        sync_warp();
    }

    DEVICE void fence() {
#if EVT_ARCH == 90
        if constexpr (USES_TMA)
            fence_async_proxy();
#endif
        sync_warp();
        needs_fence = false;
    }

    // All the memory is then free for other use, which a fence must follow.
    DEVICE void drain() const { wait_for_stores<0>(); }

    DEVICE Shared take_slot() {
        if (!HAS_INPUTS || goes_round) {
            slot = (slot + 1) % SLOTS;
            wait_for_stores<SLOTS - 1>();
        } else if (holds_inputs) {
            sync_warp();
        } else {
            drain();
        }
        holds_inputs = false;
        return slot_address(slot);
    }

    // `locate(row, column)` gives a Destination.
    template <Type T, Spread SPREAD, int VECTOR_BYTES, bool CONTESTED = false, class From, int WAYS, class Locate>
    DEVICE void store(const Patch<Config> &patch, const From (&values)[PATCH_ELEMENTS][WAYS], char *tensor,
                      Locate locate) {
        using Buffer = PatchBuffer<Config, T, WAYS>;
        constexpr int SIZE = SPREAD == Spread::vectors ? VECTOR_BYTES : BYTES<T>;
        constexpr int SHARED_COLUMNS =
            Config::USED_COLUMNS > 32 ? PATCH_COLUMNS : Config::USED_COLUMNS; // a power of two
        constexpr int IN_ROW = greatest(SHARED_COLUMNS * Buffer::COLUMN_BYTES / SIZE, 2);
        constexpr int LANES_IN_ROW = SPREAD == Spread::down ? 2 : IN_ROW < 32 ? IN_ROW : 32;
        constexpr int ROWS_AT_ONCE = 32 / LANES_IN_ROW, ACROSS = IN_ROW / LANES_IN_ROW;
        const Buffer buffer{take_slot()};
        buffer.write(values);
        sync_warp();
        const int lane = lane_index();
        const int first_row = SPREAD == Spread::down ? lane % 16 : lane / LANES_IN_ROW;
        const int first_byte = (SPREAD == Spread::down ? lane / 16 : lane % LANES_IN_ROW) * SIZE;
        constexpr int PASSES = PATCH_ROWS / ROWS_AT_ONCE * ACROSS, AT_ONCE = PASSES < 8 ? PASSES : 8;
        NO_UNROLL for (u32 first = 0; first < PASSES; first += AT_ONCE) {
            const auto row = [&](u32 j) { return first_row + int(first / ACROSS + j / ACROSS) * ROWS_AT_ONCE; };
            const auto further = [&](u32 j) {
                return int((ACROSS > AT_ONCE ? first + j : j) % ACROSS) * LANES_IN_ROW * SIZE;
            };
            Bytes<SIZE> bits[AT_ONCE];
            UNROLL for (int j = 0; j < AT_ONCE; j++) bits[j] =
                load_shared<Bytes<SIZE>>(buffer.address(row(j), first_byte, further(j)));
            UNROLL for (int j = 0; j < AT_ONCE; j++) {
                const int element = (first_byte + further(j)) / BYTES<T>;
                const auto [start, inside] = locate(patch.row_at(row(j)), patch.left + element / WAYS);
                const auto offset = start + (SPREAD == Spread::vectors ? 0 : element % WAYS);
                if constexpr (!IS_NIBBLE<T>)
                    store_global_if(inside, tensor + i64(offset) * BYTES<T>, bits[j]);
                else if (inside)
                    store_bits<T, CONTESTED>(tensor, offset, bits[j]);
            }
        }
        needs_fence = true;
#if EVT_ARCH == 90
        if constexpr (USES_TMA) // an empty group, since take_slot counts one for each slot
            if (elect_one())
                tma_store_commit();
#endif
    }

    // Asks for a patch's inputs: into its slot if that is at hand, or else as far as L2.
    template <class Visitor> DEVICE void prefetch_inputs(const Visitor &visitor, int number) const {
#if EVT_ARCH == 90
        if constexpr (HAS_INPUTS) {
            if (elect_one()) {
                if (number < OWN_SLOTS)
                    fill_slot(visitor, number);
                else
                    visitor.request(visitor.place.patch(number), Request{false});
            }
            sync_warp();
        }
#endif
    }

    template <class Visitor> DEVICE void prefetch_all_inputs(const Visitor &visitor) const {
        UNROLL for (int number = 0; number < Place<Config>::PATCHES; number++) prefetch_inputs(visitor, number);
    }

#if EVT_ARCH == 90
    template <Type T, int SPAN = PATCH_COLUMNS, class From, int WAYS>
    DEVICE void store(const From (&values)[PATCH_ELEMENTS][WAYS], const TensorMap &map, Box first) {
        using Buffer = PatchBuffer<Config, T, WAYS, SPAN>;
        const Buffer buffer{take_slot()};
        buffer.write(values);
        fence();
        if (elect_one()) {
            UNROLL for (int i = 0; i < Buffer::BOXES; i++) {
                const Box box = first.at<SPAN>(i * Buffer::BOX_COLUMNS);
                if (box.inside)
                    tma_store<STORES_ONCE>(map, box.x, box.y, box.z, buffer.base + i * Buffer::BOX_BYTES);
            }
            tma_store_commit();
        }
    }

    // Asks for one input of patch `number`: into its slot, at `offset`, or else only as far as L2.
    struct Request {
        bool into_slot;
        Shared slot, barrier;

        template <Type T, int SPAN = PATCH_COLUMNS, bool REPEATS = false>
        DEVICE void load(int offset, const TensorMap &map, Box first) const {
            using Buffer = PatchBuffer<Config, T, 1, SPAN, REPEATS>;
            UNROLL for (int i = 0; i < Buffer::BOXES; i++) {
                const Box box = first.at<SPAN>(i * Buffer::BOX_COLUMNS);
                if (into_slot)
                    tma_load(slot + offset + i * Buffer::BOX_BYTES, map, box.x, box.y, box.z, barrier);
                else
                    tma_prefetch(map, box.x, box.y, box.z);
            }
        }
    };

    // `visitor.request(patch, request)` names the inputs.
    template <class Visitor> DEVICE void fill_slot(const Visitor &visitor, int number) const {
        const Shared barrier = barriers + number % SLOTS * 8;
        tma_store_wait<0>();
        barrier_arrive_expecting(barrier, INPUT_BYTES);
        visitor.request(visitor.place.patch(number), Request{true, slot_address(number % SLOTS), barrier});
    }

    template <class Visitor> DEVICE void borrow(const Visitor &visitor, Shared stage, int warp) {
        borrowed = stage + warp * Config::BORROWED_SLOTS * SLOT_BYTES;
        if (elect_one()) {
            UNROLL for (int number = OWN_SLOTS; number < SLOTS; number++) fill_slot(visitor, number);
        }
        sync_warp();
    }

    DEVICE void wait_for_inputs(int number) {
        slot = number % SLOTS;
        barrier_wait(barriers + slot * 8, phases >> slot & 1);
        phases ^= 1 << slot;
        holds_inputs = needs_fence = true;
    }

    template <Type T, int SPAN = PATCH_COLUMNS, bool REPEATS = false> DEVICE auto read(int offset) const {
        return PatchBuffer<Config, T, 1, SPAN, REPEATS>{slot_address(slot) + offset}.read();
    }

    template <class Visitor> DEVICE void finish_patch(const Visitor &visitor, int number) {
        if (needs_fence)
            fence();
        if (number + SLOTS < Place<Config>::PATCHES && elect_one())
            fill_slot(visitor, number + SLOTS);
    }
#endif
};
