; The functions that a host program is given.

; ---- For the CPU and the simulator.

define i32 @cpu_launch(ptr %call) {
entry:
  %kernels = load ptr, ptr %call->kernels
  %number = load i64, ptr %call->kernel
  %kernel.at = getelementptr ptr, ptr %kernels, i64 %number
  %kernel = load ptr, ptr %kernel.at
  %x = load i64, ptr %call->grid_x
  %y = load i64, ptr %call->grid_y
  %z = load i64, ptr %call->grid_z
  %rows = mul i64 %y, %z
  %blocks = mul i64 %rows, %x
  %pool = load ptr, ptr %call->launcher
  call void @share_out(ptr %pool, ptr %call, ptr %kernel, i64 %blocks)
  %stopped = load i64, ptr %call->stopped
  %fine = icmp eq i64 %stopped, 0
  br i1 %fine, label %ran, label %failed
ran:
  ; A look at the clock may cost more than one block did, so only every eighth such launch takes one.
  %launches = load i64, ptr %call->launches
  %turn = and i64 %launches, 7
  %is.turn = icmp eq i64 %turn, 0
  %several = icmp ne i64 %blocks, 1
  %due = or i1 %several, %is.turn
  br i1 %due, label %poll, label %done
done:
  ret i32 0
poll:
  %polled = call i32 @poll_signals(ptr %call)
  ret i32 %polled
failed:
  %status = trunc i64 %stopped to i32
  ret i32 %status
}

define i32 @cpu_allocate(ptr %call, ptr %slot, i64 %bytes) {
  %spare = sub i64 $ALLOCATION_ALIGNMENT, 1
  %padded = add i64 %bytes, %spare
  %rounded = and i64 %padded, -$ALLOCATION_ALIGNMENT
  %address = call ptr @aligned_alloc(i64 $ALLOCATION_ALIGNMENT, i64 %rounded)
  store ptr %address, ptr %slot
  %failed = icmp eq ptr %address, null
  %status = select i1 %failed, i32 $Status.NO_MEMORY, i32 0
  ret i32 %status
}

define i32 @cpu_release(ptr %call, ptr %address) {
  call void @free(ptr %address)
  ret i32 0
}

define i32 @cpu_read(ptr %call, ptr %host, ptr %target, i64 %bytes) {
  call void @llvm.memcpy(ptr %host, ptr %target, i64 %bytes, i1 false)
  ret i32 0
}

define i32 @cpu_write(ptr %call, ptr %host, ptr %target, i64 %bytes) {
  call void @llvm.memcpy(ptr %target, ptr %host, i64 %bytes, i1 false)
  ret i32 0
}

; ---- For a GPU. A launch goes straight to the driver. The rest is rare or waits for the GPU anyway,
; and is left to Python.

define i32 @cuda_launch(ptr %call) {
entry:
  %functions = load ptr, ptr %call->kernels
  %number = load i64, ptr %call->kernel
  %function.at = getelementptr ptr, ptr %functions, i64 %number
  %function = load ptr, ptr %function.at
  ; The host program has checked the sizes, so their low halves are all of them.
  %gx = load i32, ptr %call->grid_x
  %gy = load i32, ptr %call->grid_y
  %gz = load i32, ptr %call->grid_z
  %bx = load i32, ptr %call->block_x
  %by = load i32, ptr %call->block_y
  %bz = load i32, ptr %call->block_z
  ; CU_LAUNCH_PARAM_BUFFER_POINTER, the buffer, CU_LAUNCH_PARAM_BUFFER_SIZE, its size, CU_LAUNCH_PARAM_END
  %options = alloca [5 x i64]
  store [5 x i64] [i64 1, i64 0, i64 2, i64 0, i64 0], ptr %options
  %buffer = load ptr, ptr %call->parameters
  %buffer.at = getelementptr i64, ptr %options, i64 1
  store ptr %buffer, ptr %buffer.at
  %size.at = getelementptr i64, ptr %options, i64 3
  store ptr %call->parameter_bytes, ptr %size.at
  %size = load i64, ptr %call->parameter_bytes
  %none = icmp eq i64 %size, 0
  %extra = select i1 %none, ptr null, ptr %options
  %stream = load ptr, ptr %call->stream
  %shared = load i32, ptr %call->dynamic_shared_bytes
  %cuLaunchKernel = load ptr, ptr %call->launcher
  %result = call i32 %cuLaunchKernel(
      ptr %function, i32 %gx, i32 %gy, i32 %gz, i32 %bx, i32 %by, i32 %bz,
      i32 %shared, ptr %stream, ptr null, ptr %extra)
  %launched = icmp eq i32 %result, 0
  br i1 %launched, label %poll, label %failed
poll:
  %polled = call i32 @poll_signals(ptr %call)
  ret i32 %polled
failed:
  ret i32 %result
}

define internal i32 @forward(ptr %call, i64 %request, ptr %host, ptr %target, i64 %bytes) noinline {
  %a = ptrtoint ptr %host to i64
  %b = ptrtoint ptr %target to i64
  %status = call i32 @call_python(ptr %call, i64 %request, i64 %a, i64 %b, i64 %bytes)
  ret i32 %status
}

define i32 @cuda_allocate(ptr %call, ptr %slot, i64 %bytes) {
  %status = call i32 @forward(ptr %call, i64 $Request.ALLOCATE, ptr %slot, ptr null, i64 %bytes)
  ret i32 %status
}

define i32 @cuda_release(ptr %call, ptr %address) {
  %status = call i32 @forward(ptr %call, i64 $Request.RELEASE, ptr null, ptr %address, i64 0)
  ret i32 %status
}

define i32 @cuda_read(ptr %call, ptr %host, ptr %target, i64 %bytes) {
  %status = call i32 @forward(ptr %call, i64 $Request.READ, ptr %host, ptr %target, i64 %bytes)
  ret i32 %status
}

define i32 @cuda_write(ptr %call, ptr %host, ptr %target, i64 %bytes) {
  %status = call i32 @forward(ptr %call, i64 $Request.WRITE, ptr %host, ptr %target, i64 %bytes)
  ret i32 %status
}
