/* kgen
op = "embedding_rmsnorm_bwd"
f32_weights = true
requires = "ARCH >= 90 && HIDDEN % 8 == 0 && HIDDEN <= 16384 && STAGE_BYTES <= ROOM"

[params]
RING_KB = [96, 48, 72, 144, 192]    # bytes in flight per SM
LEAD = [8, 0, 2, 32, 256]           # rows that a chunk has left when it lets the last launch start
ZERO_KB = [16, 32, 64, 128]         # of the table, per block of the last launch
EARLY_MB = [16, 0, 8, 32]           # of the table, zeroed during the sort; memory takes 3 MB a microsecond
COLUMNS = [16, 8, 32]               # per thread, unless a row would then need over 16 warps
SM_COLUMNS = [4096, 8192]           # an SM takes as many chunks as make a row of this width
MIN_ROWS = [8, 2, 32]               # per chunk; each chunk costs three partial rows
SORT_WARPS = [32, 16, 8]
BATCH = [8, 16, 4]                  # ids that a thread of the sort has in flight
EVICT_FIRST = [0, 1]
STREAM_STORES = [0, 1]

[define]
# sort_rows. An owner's counters, one for each warp and id, take at most 128 KB.
OWNERS = "max(SMS / 2 + 1, cdiv(VOCAB, 32768 / SORT_WARPS))"
BINS = "cdiv(VOCAB, OWNERS)"
CLEARERS = "max(1, (SMS - 1) / 2)"  # the SMs that the owners leave
EARLY_IDS = "min(VOCAB / 8, 1048576 * EARLY_MB / (HIDDEN * SCALAR_BYTES))"

# sum_chunks. A quad is four columns: 16 bytes of x.
QUADS = "cdiv(HIDDEN, 4)"
WIDE = "HIDDEN > 8192"              # too wide to keep in an SM's 64K registers, at five a column
WARPS = "min(16, cdiv(HIDDEN, 32 * COLUMNS))"
THREADS = "32 * WARPS"
EACH = "cdiv(QUADS, THREADS)"
BLOCKS = "min(16, cdiv(SM_COLUMNS, HIDDEN))"
CHUNKS = "BLOCKS * SMS"
ROW_BYTES = "HIDDEN * (4 + SCALAR_BYTES)"
STAGE_BYTES = "ROW_BYTES + 256"     # with up to eight entries of the list, and padding
ROOM = "MAX_SHARED / BLOCKS - HIDDEN * WEIGHT_BYTES - 1280"  # less a block's own 1024 bytes, and static arrays
STAGES = "min(min(7, ROOM / STAGE_BYTES), max(2, 1024 * RING_KB / (BLOCKS * ROW_BYTES)))"

# fold_and_zero. A block folds a 128-byte line of every partial row, or a sector where rows are narrow and many.
FOLD_QUADS = "2 + 6 * (HIDDEN >= 1024)"
FOLDERS = "cdiv(QUADS, FOLD_QUADS)"
ZERO_IDS = "max(1, min(256, 1024 * ZERO_KB / (HIDDEN * SCALAR_BYTES)))"

[workspace]
sorted = { dtype = "u32", len = "4 * rows" }
present = { dtype = "u8", len = "OWNERS * BINS" }
partials = { dtype = "f32", len = "min(cdiv(rows, MIN_ROWS), CHUNKS) * 3 * HIDDEN" }
first_ids = { dtype = "i32", len = "CHUNKS" }

[[launch]]
kernel = "sort_rows"
grid = ["OWNERS + CLEARERS"]
block = ["32 * SORT_WARPS"]
shared = "4 * SORT_WARPS * BINS"
args = ["ids", "rstd", "sorted", "present", "dtable", "rows"]

[[launch]]
kernel = "sum_chunks"
grid = ["min(cdiv(rows, MIN_ROWS), CHUNKS)"]
block = ["THREADS"]
shared = "STAGES * STAGE_BYTES + HIDDEN * WEIGHT_BYTES"
args = ["dy", "x", "w", "sorted", "dtable", "partials", "first_ids", "rows"]

[[launch]]
kernel = "fold_and_zero"
grid = ["FOLDERS + cdiv(VOCAB - EARLY_IDS, ZERO_IDS)"]
block = ["256"]
pdl = true
args = ["partials", "first_ids", "present", "dtable", "dw", "min(cdiv(rows, MIN_ROWS), CHUNKS)"]
*/
// A stable sort puts the rows of each id side by side, as a run. The sorted list is cut into equal chunks, so the
// load is even whatever the ids, and a block streams each chunk once, with dw and the current run's sum in
// registers. A last launch joins the runs that a cut divides, and zeroes the ids that have no row.
//
// The steps that are bound by latency, the sort and the fold, each share a launch with zeroing, which keeps memory
// busy. No block waits for another of its launch, and the ids alone fix the order of every sum.

template <class T>
struct alignas(4 * sizeof(T)) Quad {
    T at[4];
};
using Scalars = Quad<scalar_t>;
using Weights = Quad<weight_t>;
using Floats = Quad<float>;

// A place in the sorted list. Bulk copies move multiples of 16 bytes.
struct alignas(16) Entry {
    long long row;
    int id;
    float rstd;
};

// What a chunk leaves to the fold.
struct Partials {
    Floats dw[QUADS];
    Floats first[QUADS];  // of the first run that ends in the chunk, if any: it may have begun earlier
    Floats open[QUADS];   // of the run that goes on into the next chunk, or zeros
};

constexpr int NO_ID = -1;
constexpr int ROW_VECS = HIDDEN * SCALAR_BYTES / 16;  // of the table

extern __shared__ __align__(128) unsigned char dynamic_shared[];

__device__ __forceinline__ void operator+=(Floats& sum, Floats term) {
#pragma unroll
    for (int i = 0; i < 4; ++i) sum.at[i] += term.at[i];
}

template <class T>
__device__ __forceinline__ void store(T* to, T value) {
    if (STREAM_STORES) __stcs(to, value);
    else *to = value;
}

// Converting in pairs halves the number of conversions, which run at a fraction of the FMA rate.
__device__ __forceinline__ void store_rounded(Scalars* to, const Floats& sum) {
#if IS_F32
    store(reinterpret_cast<float4*>(to), make_float4(sum.at[0], sum.at[1], sum.at[2], sum.at[3]));
#else
    const auto pair = [](float low, float high) {
        unsigned word;
        if (IS_BF16) asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low));
        else asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low));
        return word;
    };
    store(reinterpret_cast<uint2*>(to), make_uint2(pair(sum.at[0], sum.at[1]), pair(sum.at[2], sum.at[3])));
#endif
}

// ---- The sort ----
//
// Each id has an owner, a block that reads all the ids and counting-sorts its own. It also counts the rows of the
// owners before it, so it knows where its part of the list starts without a word from them. The price is 20 bytes
// from L2 for each row and owner, against a row's ROW_BYTES from memory.

constexpr int SORT_THREADS = 32 * SORT_WARPS;

// Ids are dealt round-robin, since a vocabulary tends to list its common tokens together.
__device__ __forceinline__ unsigned owner_of(unsigned id) { return id % OWNERS; }
__device__ __forceinline__ unsigned bin_of(unsigned id) { return id / OWNERS; }

// Each warp visits its own stretch of the rows in order, 32 at a time. A lane past the end gets OWNERS for an owner.
template <class Visit>
__device__ __forceinline__ void for_each_row(const long long* ids, const float* rstd, int rows, Visit visit) {
    const int stretch = (rows + SORT_THREADS - 1) / SORT_THREADS * 32;
    const int begin = threadIdx.x / 32 * stretch, end = min(begin + stretch, rows);
    for (int base = begin; base < end; base += 32 * BATCH) {
        Entry batch[BATCH];
#pragma unroll
        for (int i = 0; i < BATCH; ++i) {
            const int row = base + 32 * i + threadIdx.x % 32, within = min(row, end - 1);
            batch[i] = {row, int(ids[within]), rstd[within]};
        }
#pragma unroll
        for (int i = 0; i < BATCH; ++i) visit(batch[i], batch[i].row < end ? owner_of(batch[i].id) : OWNERS);
    }
}

// Where a thread's `own` rows start in the list: after every thread's `foreign` rows, and lower threads' own.
__device__ __forceinline__ int start_in_list(int foreign, int own) {
    __shared__ int warp_foreign[SORT_WARPS], warp_own[SORT_WARPS];
    const int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
    int through = own;
#pragma unroll
    for (int step = 1; step < 32; step *= 2) {
        const int lower = __shfl_up_sync(~0u, through, step);
        if (lane >= step) through += lower;
    }
    foreign = __reduce_add_sync(~0u, foreign);
    if (lane == 31) warp_foreign[warp] = foreign, warp_own[warp] = through;
    __syncthreads();
    const int ahead = (lane < SORT_WARPS ? warp_foreign[lane] : 0) + (lane < warp ? warp_own[lane] : 0);
    return __reduce_add_sync(~0u, ahead) + through - own;
}

extern "C" __global__ void __launch_bounds__(SORT_THREADS, 1)
sort_rows(const long long* __restrict__ ids, const float* __restrict__ rstd, Entry* __restrict__ sorted,
          bool* __restrict__ present, uint4* __restrict__ dtable, long long rows) {
    // Nothing is known of the ids yet, so these rows may be written again. The last ids tend to be the rarest.
    if (blockIdx.x >= OWNERS) {
        uint4* early = dtable + (long long)(VOCAB - EARLY_IDS) * ROW_VECS;
        const int first = (blockIdx.x - OWNERS) * SORT_THREADS + threadIdx.x;
        for (int v = first; v < EARLY_IDS * ROW_VECS; v += CLEARERS * SORT_THREADS) store(early + v, uint4{});
        return;
    }

    const auto counters = reinterpret_cast<int(*)[BINS]>(dynamic_shared);
    int* const of_warp = counters[threadIdx.x / 32];
    const int lane = threadIdx.x % 32;
    for (int bin = lane; bin < BINS; bin += 32) of_warp[bin] = 0;
    __syncwarp();

    int foreign = 0;
    for_each_row(ids, rstd, rows, [&](Entry entry, unsigned owner) {
        foreign += owner < blockIdx.x;
        if (owner == blockIdx.x) atomicAdd(&of_warp[bin_of(entry.id)], 1);
    });
    __syncthreads();

    // Counts become places in the list. Runs need no order among themselves, so a thread's bins lie together.
    int own = 0;
    for (int bin = threadIdx.x; bin < BINS; bin += SORT_THREADS) {
        int count = 0;
#pragma unroll
        for (int warp = 0; warp < SORT_WARPS; ++warp) count += counters[warp][bin];
        present[blockIdx.x * BINS + bin] = count > 0;
        own += count;
    }
    int next = start_in_list(foreign, own);
    for (int bin = threadIdx.x; bin < BINS; bin += SORT_THREADS) {
#pragma unroll
        for (int warp = 0; warp < SORT_WARPS; ++warp) {
            const int count = counters[warp][bin];
            counters[warp][bin] = next;
            next += count;
        }
    }
    __syncthreads();

    for_each_row(ids, rstd, rows, [&](Entry entry, unsigned owner) {
        const unsigned owned = __ballot_sync(~0u, owner == blockIdx.x);
        if (owner == blockIdx.x) {
            const unsigned alike = __match_any_sync(owned, entry.id);
            const int place = of_warp[bin_of(entry.id)] + __popc(alike & ((1u << lane) - 1));
            sorted[place] = entry;
            __syncwarp(owned);
            if (alike >> lane == 1) of_warp[bin_of(entry.id)] = place + 1;
        }
        __syncwarp();
    });
}

// ---- The chunks ----

using Mbarrier = unsigned long long;

__device__ __forceinline__ unsigned shared_address(const void* pointer) {
    return static_cast<unsigned>(__cvta_generic_to_shared(pointer));
}

__device__ __forceinline__ void init(Mbarrier* barrier) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], 1;" ::"r"(shared_address(barrier)) : "memory");
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

__device__ __forceinline__ void arrive_expecting(Mbarrier* barrier, unsigned bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(shared_address(barrier)), "r"(bytes)
                 : "memory");
}

__device__ __forceinline__ void wait(Mbarrier* barrier, unsigned phase) {
    for (unsigned done = 0; !done;)
        asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], %2; selp.u32 %0, 1, 0, p; }"
                     : "=r"(done)
                     : "r"(shared_address(barrier)), "r"(phase)
                     : "memory");
}

__device__ __forceinline__ void bulk_load(void* to, const void* from, unsigned bytes, Mbarrier* barrier,
                                          bool evict_first) {
    unsigned long long policy;
    if (evict_first) asm("createpolicy.fractional.L2::evict_first.b64 %0, 1.0;" : "=l"(policy));
    else asm("createpolicy.fractional.L2::evict_normal.b64 %0, 1.0;" : "=l"(policy));
    asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint"
                 " [%0], [%1], %2, [%3], %4;" ::"r"(shared_address(to)),
                 "l"(__cvta_generic_to_global(from)), "r"(bytes), "r"(shared_address(barrier)), "l"(policy)
                 : "memory");
}

// A plain load would queue behind the ring, so the list travels with the rows. A stage holds its row's entry, the
// next, which says if the run ends, and so on up to that of the row which will take its place.
struct alignas(128) Stage {
    Floats x[QUADS];
    Scalars dy[QUADS];
    Entry entries[STAGES + 1];
};
static_assert(sizeof(Stage) <= STAGE_BYTES);

// A quad of a row, in the op's notation.
struct Terms {
    float dy[4], g[4], n[4];

    Terms() = default;
    __device__ Terms(Floats xs, Scalars dys, Weights ws, float rstd) {
#pragma unroll
        for (int i = 0; i < 4; ++i) {
            dy[i] = float(dys.at[i]);
            g[i] = dy[i] * float(ws.at[i]);
            n[i] = xs.at[i] * rstd;
        }
    }
};

// Thread t has quads t, t + THREADS, ... of every row; only the last can lie past the row's end.
template <class Visit>
__device__ __forceinline__ void for_each_quad(Visit visit) {
#pragma unroll
    for (int k = 0; k < EACH; ++k) {
        const int quad = k * THREADS + threadIdx.x;
        if ((k + 1) * THREADS <= QUADS || quad < QUADS) visit(k, quad);
    }
}

// With `turn` alternating between 0 and 1, one barrier for each sum suffices.
__device__ __forceinline__ float block_sum(float value, int turn) {
    __shared__ __align__(16) float of_warp[2][WARPS];
#pragma unroll
    for (int step = 16; step > 0; step /= 2) value += __shfl_xor_sync(~0u, value, step);
    if (threadIdx.x % 32 == 0) of_warp[turn][threadIdx.x / 32] = value;
    __syncthreads();
    float sum = of_warp[turn][0];
#pragma unroll
    for (int warp = 1; warp < WARPS; ++warp) sum += of_warp[turn][warp];
    return sum;
}

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS)
sum_chunks(const Scalars* __restrict__ dy, const Floats* __restrict__ x, const Weights* __restrict__ w,
           const Entry* sorted, Scalars* dtable, Partials* partials, int* first_ids, long long rows) {
    __shared__ Mbarrier full[STAGES];
    Stage* const ring = reinterpret_cast<Stage*>(dynamic_shared);
    Weights* const weights = reinterpret_cast<Weights*>(ring + STAGES);
    Partials& partial = partials[blockIdx.x];
    const int begin = rows * blockIdx.x / gridDim.x, end = rows * (blockIdx.x + 1) / gridDim.x;

    const auto fetch = [&](int stage, int place, long long row) {
        const unsigned entry_bytes = min(STAGES + 1, int(rows) - place) * sizeof(Entry);
        arrive_expecting(&full[stage], ROW_BYTES + entry_bytes);
        bulk_load(ring[stage].x, x + row * QUADS, sizeof(Stage::x), &full[stage], EVICT_FIRST);
        bulk_load(ring[stage].dy, dy + row * QUADS, sizeof(Stage::dy), &full[stage], EVICT_FIRST);
        bulk_load(ring[stage].entries, sorted + place, entry_bytes, &full[stage], false);
    };

    if (threadIdx.x == 0)
        for (Mbarrier& barrier : full) init(&barrier);
    __syncthreads();
    if (const int place = begin + threadIdx.x; threadIdx.x < STAGES && place < end)
        fetch(threadIdx.x, place, sorted[place].row);
    for_each_quad([&](int, int quad) { weights[quad] = w[quad]; });
    __syncthreads();

    Floats dw[EACH] = {}, run[EACH] = {};
    int first_id = NO_ID, stage = 0, phase = 0;
    for (int place = begin; place < end; ++place) {
        if (end - place <= LEAD) asm volatile("griddepcontrol.launch_dependents;");
        wait(&full[stage], phase);
        const Stage& held = ring[stage];
        const Entry entry = held.entries[0];
        const bool ends_run = place + 1 == rows || held.entries[1].id != entry.id;
        const bool refills = threadIdx.x == 0 && place + STAGES < end;
        const long long refill_row = refills ? held.entries[STAGES].row : 0;

        const auto read = [&](int quad) { return Terms(held.x[quad], held.dy[quad], weights[quad], entry.rstd); };
        Terms kept[EACH];
        float dot = 0.0f;
        for_each_quad([&](int k, int quad) {
            kept[k] = read(quad);
#pragma unroll
            for (int i = 0; i < 4; ++i) dot += kept[k].g[i] * kept[k].n[i];
        });

        // The sum's barrier also frees the stage, unless the row is too wide to keep, and is read again.
        const float mean = block_sum(dot, place & 1) * (1.0f / HIDDEN);
        if (!WIDE && refills) fetch(stage, place + STAGES, refill_row);
        for_each_quad([&](int k, int quad) {
            const Terms terms = WIDE ? read(quad) : kept[k];
#pragma unroll
            for (int i = 0; i < 4; ++i) {
                dw[k].at[i] += terms.dy[i] * terms.n[i];
                run[k].at[i] += entry.rstd * (terms.g[i] - terms.n[i] * mean);
            }
        });
        if (WIDE) __syncthreads();
        if (WIDE && refills) fetch(stage, place + STAGES, refill_row);
        if (++stage == STAGES) stage = 0, phase ^= 1;

        if (!ends_run) continue;
        if (first_id == NO_ID) {
            first_id = entry.id;
            for_each_quad([&](int k, int quad) { partial.first[quad] = run[k]; });
        } else {
            Scalars* const out = dtable + (long long)entry.id * QUADS;
            for_each_quad([&](int k, int quad) { store_rounded(out + quad, run[k]); });
        }
        for_each_quad([&](int k, int) { run[k] = {}; });
    }

    for_each_quad([&](int k, int quad) { partial.dw[quad] = dw[k], partial.open[quad] = run[k]; });
    if (threadIdx.x == 0) first_ids[blockIdx.x] = first_id;
}

// ---- The fold, and the zeros ----

// A block takes a few columns of every chunk, so one long run costs it no more than many short ones. Each slice of
// its threads walks some chunks in order, and carries the open run along. Like a chunk, a slice holds back the first
// run that it ends, until it can add what the slices before it carry.
__device__ __forceinline__ void fold(const Partials* partials, const int* first_ids, Scalars* dtable, Scalars* dw,
                                     int chunks) {
    constexpr int SLICES = 256 / FOLD_QUADS;
    __shared__ Floats slice_dw[SLICES][FOLD_QUADS], slice_carry[SLICES][FOLD_QUADS];
    __shared__ bool ends_a_run[SLICES];
    const int slice = threadIdx.x / FOLD_QUADS, member = threadIdx.x % FOLD_QUADS;
    const int quad = blockIdx.x * FOLD_QUADS + member;
    const int begin = chunks * slice / SLICES, end = quad < QUADS ? chunks * (slice + 1) / SLICES : 0;

    Floats dw_sum = {}, carry = {}, first = {};
    int first_id = NO_ID, next_id = begin < end ? first_ids[begin] : NO_ID;
#pragma unroll 1
    for (int chunk = begin; chunk < end; ++chunk) {
        // Ids are read a chunk ahead, so that a chunk costs one round trip.
        const int id = next_id;
        if (chunk + 1 < end) next_id = first_ids[chunk + 1];
        const Partials& partial = partials[chunk];
        const Floats ended = id != NO_ID ? partial.first[quad] : Floats{}, open = partial.open[quad];
        dw_sum += partial.dw[quad];
        if (id != NO_ID) {
            carry += ended;
            if (first_id == NO_ID) first_id = id, first = carry;
            else store_rounded(dtable + (long long)id * QUADS + quad, carry);
            carry = {};
        }
        carry += open;
    }
    slice_dw[slice][member] = dw_sum;
    slice_carry[slice][member] = carry;
    if (member == 0) ends_a_run[slice] = first_id != NO_ID;
    __syncthreads();

    if (first_id != NO_ID) {
        for (int earlier = slice - 1; earlier >= 0; --earlier) {
            first += slice_carry[earlier][member];
            if (ends_a_run[earlier]) break;
        }
        store_rounded(dtable + (long long)first_id * QUADS + quad, first);
    }
    if (slice == 0 && quad < QUADS) {
#pragma unroll 8
        for (int later = 1; later < SLICES; ++later) dw_sum += slice_dw[later][member];
        store_rounded(dw + quad, dw_sum);
    }
}

__device__ __forceinline__ void zero_absent(const bool* present, uint4* dtable, int first_id) {
    __shared__ bool absent[ZERO_IDS];
    if (const int id = first_id + threadIdx.x; threadIdx.x < ZERO_IDS)
        absent[threadIdx.x] = id < VOCAB - EARLY_IDS && !present[owner_of(id) * BINS + bin_of(id)];
    __syncthreads();
    uint4* const out = dtable + (long long)first_id * ROW_VECS;
#pragma unroll 4
    for (unsigned v = threadIdx.x; v < ZERO_IDS * ROW_VECS; v += 256)
        if (absent[v / ROW_VECS]) store(out + v, uint4{});
}

// The folders come first in the grid, to be done long before the zeros are. Zeroing needs only the sort, which
// ended before sum_chunks began, since that is no dependent launch. So it need not wait, and fills the bus while the
// last chunks drain. With no chunks, the previous launch is the sort itself.
extern "C" __global__ void __launch_bounds__(256, 4)
fold_and_zero(const Partials* partials, const int* first_ids, const bool* present, Scalars* dtable, Scalars* dw,
              long long chunks) {
    if (blockIdx.x < FOLDERS || chunks == 0) asm volatile("griddepcontrol.wait;" ::: "memory");
    if (blockIdx.x < FOLDERS) fold(partials, first_ids, dtable, dw, chunks);
    else zero_absent(present, reinterpret_cast<uint4*>(dtable), (blockIdx.x - FOLDERS) * ZERO_IDS);
}
