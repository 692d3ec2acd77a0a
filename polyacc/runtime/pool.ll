; The thread pool, which runs one launch at a time.
;
; The launching thread opens the gate, takes chunks of blocks like any worker, closes the gate, and
; waits only for the workers that got in. So a worker that is slow to wake delays nobody.
; The gate's low bit says that it is open, and the rest counts the workers inside.

; Runs the blocks on the calling thread alone if there is one block, no pool, or a pool in use.
define internal void @share_out(ptr %pool, ptr %call, ptr %kernel, i64 %blocks) {
entry:
  %one = icmp eq i64 %blocks, 1
  %no.pool = icmp eq ptr %pool, null
  %pointless = or i1 %one, %no.pool
  br i1 %pointless, label %alone, label %claim
claim:
  %was.taken = atomicrmw xchg ptr %pool->taken, i64 1 acquire
  %busy = icmp ne i64 %was.taken, 0
  br i1 %busy, label %alone, label %open
alone:
  call void %kernel(ptr %call, i64 0, i64 %blocks)
  ret void
open:
  %workers = load i64, ptr %pool->worker_count
  %threads = add i64 %workers, 1
  %chunks = mul i64 %threads, $CHUNKS_PER_THREAD
  %share = udiv i64 %blocks, %chunks
  %chunk = call i64 @llvm.umax(i64 %share, i64 1)
  store ptr %call, ptr %pool->job_call
  store ptr %kernel, ptr %pool->job_kernel
  store i64 %blocks, ptr %pool->job_blocks
  store i64 %chunk, ptr %pool->chunk
  store i64 0, ptr %pool->next_block
  atomicrmw or ptr %pool->gate, i64 1 seq_cst
  atomicrmw add ptr %pool->generation, i64 1 seq_cst
  %others = sub i64 %blocks, 1
  %wanted = call i64 @llvm.umin(i64 %workers, i64 %others)
  %first = load ptr, ptr %pool->workers
  br label %wake
wake:
  %number = phi i64 [0, %open], [%following, %woken]
  %worker = getelementptr [$WORKER_WORDS x i64], ptr %first, i64 %number
  %slept = atomicrmw xchg ptr %worker->asleep, i64 0 seq_cst
  %needs.waking = icmp ne i64 %slept, 0
  br i1 %needs.waking, label %ring, label %woken
ring:
  %bell = load ptr, ptr %worker->bell
  call void @PyThread_release_lock(ptr %bell)
  br label %woken
woken:
  %following = add i64 %number, 1
  %more = icmp ult i64 %following, %wanted
  br i1 %more, label %wake, label %work
work:
  call void @take_chunks(ptr %pool)
  atomicrmw and ptr %pool->gate, i64 -2 seq_cst
  br label %wait
wait:
  %looks = phi i64 [0, %work], [%looked, %pause], [%looks, %nap]
  %inside = load atomic i64, ptr %pool->gate acquire, align 8
  %empty = icmp eq i64 %inside, 0
  br i1 %empty, label %done, label %pause
pause:
  %looked = add i64 %looks, 1
  %patient = call i1 @linger(i64 %looks)
  br i1 %patient, label %wait, label %nap
nap:
  call i32 @usleep(i32 50)
  br label %wait
done:
  store atomic i64 0, ptr %pool->taken release, align 8
  ret void
}

; Between two looks at what another thread is to write. Gives false once it is time to sleep.
; The first few microseconds are a plain spin. Then the core is offered to others, as that thread may need it.
define internal i1 @linger(i64 %looks) {
entry:
  %early = icmp ult i64 %looks, 4096
  br i1 %early, label %done, label %offer
offer:
  call i32 @sched_yield()
  br label %done
done:
  %patient = icmp ult i64 %looks, 4608
  ret i1 %patient
}

define internal void @take_chunks(ptr %pool) noinline {
entry:
  %call = load ptr, ptr %pool->job_call
  %kernel = load ptr, ptr %pool->job_kernel
  %blocks = load i64, ptr %pool->job_blocks
  %chunk = load i64, ptr %pool->chunk
  br label %take
take:
  %first = atomicrmw add ptr %pool->next_block, i64 %chunk monotonic
  %any = icmp ult i64 %first, %blocks
  br i1 %any, label %run, label %done
run:
  %end = add i64 %first, %chunk
  %last = call i64 @llvm.umin(i64 %end, i64 %blocks)
  call void %kernel(ptr %call, i64 %first, i64 %last)
  br label %take
done:
  ret void
}

; A worker's life. Launches tend to come in runs, so it looks out for a while before it sleeps.
define internal void @serve(ptr %worker) {
entry:
  %pool = load ptr, ptr %worker->pool
  %bell = load ptr, ptr %worker->bell
  br label %look
look:
  %seen = phi i64 [0, %entry], [%seen, %pause], [%seen, %doze], [%seen, %sleep], [%generation, %leave]
  %looks = phi i64 [0, %entry], [%looked, %pause], [0, %doze], [0, %sleep], [0, %leave]
  %generation = load atomic i64, ptr %pool->generation seq_cst, align 8
  %news = icmp ne i64 %generation, %seen
  br i1 %news, label %knock, label %pause
pause:
  %looked = add i64 %looks, 1
  %patient = call i1 @linger(i64 %looks)
  br i1 %patient, label %look, label %announce
announce:
  store atomic i64 1, ptr %worker->asleep seq_cst, align 8
  %latest = load atomic i64, ptr %pool->generation seq_cst, align 8
  %missed = icmp ne i64 %latest, %seen
  br i1 %missed, label %doze, label %sleep
doze:
  ; Whoever clears the flag decides: if the launcher did, it rings, and the ring must be taken.
  %still.set = atomicrmw xchg ptr %worker->asleep, i64 0 seq_cst
  %unnoticed = icmp ne i64 %still.set, 0
  br i1 %unnoticed, label %look, label %sleep
sleep:
  call i32 @PyThread_acquire_lock(ptr %bell, i32 1)
  br label %look
knock:
  %gate = atomicrmw add ptr %pool->gate, i64 2 seq_cst
  %is.open = trunc i64 %gate to i1
  br i1 %is.open, label %work, label %leave
work:
  call void @take_chunks(ptr %pool)
  br label %leave
leave:
  atomicrmw sub ptr %pool->gate, i64 2 seq_cst
  br label %look
}

; Gives 0 if the system has no more threads. CPython's locks and threads need no GIL.
define i32 @start_worker(ptr %worker) {
entry:
  %bell = call ptr @PyThread_allocate_lock()
  %no.bell = icmp eq ptr %bell, null
  br i1 %no.bell, label %failed, label %start
failed:
  ret i32 0
start:
  store ptr %bell, ptr %worker->bell
  call i32 @PyThread_acquire_lock(ptr %bell, i32 1)
  %identity = call i64 @PyThread_start_new_thread(ptr @serve, ptr %worker)
  %started = icmp ne i64 %identity, -1
  %result = zext i1 %started to i32
  ret i32 %result
}
