; Functions that generated code calls. A module gets those that it mentions.
; A name that ends in $T stands for any type, unless that type has a definition of its own.
; Those that a GPU kernel may call have a dot in their names, which no kernel has.

; ---- Integer division. These four need a divisor other than 0, and if signed other than -1.

define $T @udiv.$T($T %a, $T %b) alwaysinline {
  %q = udiv $T %a, %b
  ret $T %q
}

define $T @urem.$T($T %a, $T %b) alwaysinline {
  %r = urem $T %a, %b
  ret $T %r
}

define $T @sdiv.$T($T %a, $T %b) alwaysinline {
  %q = sdiv $T %a, %b
  ret $T %q
}

define $T @srem.$T($T %a, $T %b) alwaysinline {
  %r = srem $T %a, %b
  ret $T %r
}

; On a CPU, LLVM would call a compiler's support library, which the process need not have.
define i128 @udiv.i128(i128 %a, i128 %b) {
entry:
  %less = icmp ult i128 %a, %b
  br i1 %less, label %zero, label %choose
zero:
  ret i128 0
choose:
  %fits = icmp ult i128 %a, 18446744073709551616
  br i1 %fits, label %narrow, label %align
narrow:
  %a64 = trunc i128 %a to i64
  %b64 = trunc i128 %b to i64
  %q64 = udiv i64 %a64, %b64
  %extended = zext i64 %q64 to i128
  ret i128 %extended
align:
  %a.zeros = call i128 @llvm.ctlz(i128 %a, i1 false)
  %b.zeros = call i128 @llvm.ctlz(i128 %b, i1 false)
  %gap = sub i128 %b.zeros, %a.zeros
  %aligned = shl i128 %b, %gap
  %steps = trunc i128 %gap to i32
  br label %step
step:
  %left = phi i32 [%steps, %align], [%left.next, %step]
  %rest = phi i128 [%a, %align], [%rest.next, %step]
  %divisor = phi i128 [%aligned, %align], [%divisor.next, %step]
  %q = phi i128 [0, %align], [%q.next, %step]
  %goes = icmp uge i128 %rest, %divisor
  %taken = select i1 %goes, i128 %divisor, i128 0
  %rest.next = sub i128 %rest, %taken
  %bit = zext i1 %goes to i128
  %doubled = shl i128 %q, 1
  %q.next = or i128 %doubled, %bit
  %divisor.next = lshr i128 %divisor, 1
  %left.next = sub i32 %left, 1
  %more = icmp sgt i32 %left, 0
  br i1 %more, label %step, label %done
done:
  ret i128 %q.next
}

define i128 @urem.i128(i128 %a, i128 %b) {
  %q = call i128 @udiv.i128(i128 %a, i128 %b)
  %whole = mul i128 %q, %b
  %r = sub i128 %a, %whole
  ret i128 %r
}

define i128 @sdiv.i128(i128 %a, i128 %b) {
  %a.size = call i128 @llvm.abs(i128 %a, i1 false)
  %b.size = call i128 @llvm.abs(i128 %b, i1 false)
  %size = call i128 @udiv.i128(i128 %a.size, i128 %b.size)
  %signs = xor i128 %a, %b
  %negative = icmp slt i128 %signs, 0
  %negated = sub i128 0, %size
  %q = select i1 %negative, i128 %negated, i128 %size
  ret i128 %q
}

define i128 @srem.i128(i128 %a, i128 %b) {
  %q = call i128 @sdiv.i128(i128 %a, i128 %b)
  %whole = mul i128 %q, %b
  %r = sub i128 %a, %whole
  ret i128 %r
}

define $T @power.$T($T %base, $T %exponent) {
entry:
  br label %test
test:
  %result = phi $T [1, %entry], [%result.next, %step]
  %square = phi $T [%base, %entry], [%square.next, %step]
  %left = phi $T [%exponent, %entry], [%left.next, %step]
  %more = icmp ne $T %left, 0
  br i1 %more, label %step, label %done
step:
  %odd = trunc $T %left to i1
  %factor = select i1 %odd, $T %square, $T 1
  %result.next = mul $T %result, %factor
  %square.next = mul $T %square, %square
  %left.next = lshr $T %left, 1
  br label %test
done:
  ret $T %result
}

; ---- Floats: Python's % and //, from %mod = fmod(%a, %b).

; Whether %mod is on the wrong side of 0.
define i1 @needs_divisor.$T($T %mod, $T %b) alwaysinline {
  %nonzero = fcmp une $T %mod, 0.0
  %mod.negative = fcmp olt $T %mod, 0.0
  %b.negative = fcmp olt $T %b, 0.0
  %differ = xor i1 %mod.negative, %b.negative
  %needs = and i1 %nonzero, %differ
  ret i1 %needs
}

define $T @floor_mod.$T($T %a, $T %b, $T %mod) {
  %wrong.side = call i1 @needs_divisor.$T($T %mod, $T %b)
  %moved = fadd $T %mod, %b
  %nonzero = select i1 %wrong.side, $T %moved, $T %mod
  %is.zero = fcmp oeq $T %mod, 0.0
  %zero = call $T @llvm.copysign($T 0.0, $T %b)
  %r = select i1 %is.zero, $T %zero, $T %nonzero
  ret $T %r
}

define $T @floor_div.$T($T %a, $T %b, $T %mod) {
  %multiple = fsub $T %a, %mod
  %truncated = fdiv $T %multiple, %b
  %wrong.side = call i1 @needs_divisor.$T($T %mod, $T %b)
  %lower = fsub $T %truncated, 1.0
  %near = select i1 %wrong.side, $T %lower, $T %truncated
  ; The division may have rounded to just below a whole number.
  %floor = call $T @llvm.floor($T %near)
  %fraction = fsub $T %near, %floor
  %rounds.up = fcmp ogt $T %fraction, 0.5
  %ceiling = fadd $T %floor, 1.0
  %whole = select i1 %rounds.up, $T %ceiling, $T %floor
  %ratio = fdiv $T %a, %b
  %zero = call $T @llvm.copysign($T 0.0, $T %ratio)
  %is.zero = fcmp oeq $T %near, 0.0
  %signed = select i1 %is.zero, $T %zero, $T %whole
  %by.zero = fcmp oeq $T %b, 0.0
  %q = select i1 %by.zero, $T %ratio, $T %signed
  ret $T %q
}

; What a GPU does to the operands and result of a float instruction that flushes subnormals.
define float @flush(float %x) alwaysinline {
  %size = call float @llvm.fabs(float %x)
  %tiny = fcmp olt float %size, 0x3810000000000000  ; 2^-126
  %zero = call float @llvm.copysign(float 0.0, float %x)
  %r = select i1 %tiny, float %zero, float %x
  ret float %r
}

; ---- Conversions. Rounding to odd (setting the last bit kept if any is lost) leaves a later
; rounding to a narrower type as if it were the only one.

; Keeps the %keep leading bits, at most 64, rounded to odd, and converts those.
define double @to_double.u128(i128 %x, i32 %keep) {
  %zeros.wide = call i128 @llvm.ctlz(i128 %x, i1 false)
  %zeros = trunc i128 %zeros.wide to i32
  %length = sub i32 128, %zeros
  %dropped = call i32 @llvm.usub.sat(i32 %length, i32 %keep)
  %shift = zext i32 %dropped to i128
  %kept.wide = lshr i128 %x, %shift
  %restored = shl i128 %kept.wide, %shift
  %inexact = icmp ne i128 %restored, %x
  %sticky = zext i1 %inexact to i64
  %kept = trunc i128 %kept.wide to i64
  %odd = or i64 %kept, %sticky
  %leading = uitofp i64 %odd to double
  %exponent = zext i32 %dropped to i64
  %biased = add i64 %exponent, 1023
  %scale.bits = shl i64 %biased, 52
  %scale = bitcast i64 %scale.bits to double
  %r = fmul double %leading, %scale
  ret double %r
}

define double @to_double.i128(i128 %x, i32 %keep) {
  %size = call i128 @llvm.abs(i128 %x, i1 false)
  %converted = call double @to_double.u128(i128 %size, i32 %keep)
  %negative = icmp slt i128 %x, 0
  %negated = fneg double %converted
  %r = select i1 %negative, double %negated, double %converted
  ret double %r
}

; Serves both signednesses.
define i128 @to_i128.double(double %x) {
  %size = call double @llvm.fabs(double %x)
  %scaled = fmul double %size, 0x3BF0000000000000  ; 2^-64
  %high = call double @llvm.trunc(double %scaled)
  %high.part = fmul double %high, 0x43F0000000000000  ; 2^64
  %low = fsub double %size, %high.part
  %high.64 = fptoui double %high to i64
  %low.64 = fptoui double %low to i64
  %high.128 = zext i64 %high.64 to i128
  %low.128 = zext i64 %low.64 to i128
  %shifted = shl i128 %high.128, 64
  %joined = or i128 %shifted, %low.128
  %negative = fcmp olt double %x, 0.0
  %negated = sub i128 0, %joined
  %r = select i1 %negative, i128 %negated, i128 %joined
  ret i128 %r
}

define float @to_odd_float.double(double %x) {
  %nearest = fptrunc double %x to float
  %back = fpext float %nearest to double
  %inexact = fcmp one double %back, %x
  %back.size = call double @llvm.fabs(double %back)
  %size = call double @llvm.fabs(double %x)
  %went.out = fcmp ogt double %back.size, %size
  %bits = bitcast float %nearest to i32
  %excess = zext i1 %went.out to i32
  %truncated = sub i32 %bits, %excess
  %sticky = zext i1 %inexact to i32
  %odd = or i32 %truncated, %sticky
  %r = bitcast i32 %odd to float
  ret float %r
}

; A CPU holds float16 and bfloat16 as their bits, since LLVM would call a support library for them too.

define float @widen_bfloat16(i16 %x) alwaysinline {
  %wide = zext i16 %x to i32
  %bits = shl i32 %wide, 16
  %r = bitcast i32 %bits to float
  ret float %r
}

define i16 @round_to_bfloat16(float %x) alwaysinline {
  %bits = bitcast float %x to i32
  %upper = lshr i32 %bits, 16
  %odd = and i32 %upper, 1
  %bias = add i32 %odd, 32767
  %biased = add i32 %bits, %bias
  %rounded = lshr i32 %biased, 16
  %quiet = or i32 %upper, 64
  %nan = fcmp uno float %x, 0.0
  %wide = select i1 %nan, i32 %quiet, i32 %rounded
  %r = trunc i32 %wide to i16
  ret i16 %r
}

define float @widen_float16(i16 %x) alwaysinline {
  %wide = zext i16 %x to i32
  %size = and i32 %wide, 32767
  %shifted = shl i32 %size, 13
  %not.finite = icmp uge i32 %size, 31744
  %rebias = select i1 %not.finite, i32 1879048192, i32 939524096  ; (255 - 31) << 23, (127 - 15) << 23
  %normal = add i32 %shifted, %rebias
  %units = sitofp i32 %size to float
  %scaled = fmul float %units, 0x3E70000000000000  ; 2^-24
  %subnormal = bitcast float %scaled to i32
  %tiny = icmp ult i32 %size, 1024
  %unsigned = select i1 %tiny, i32 %subnormal, i32 %normal
  %sign.16 = and i32 %wide, 32768
  %sign = shl i32 %sign.16, 16
  %bits = or i32 %unsigned, %sign
  %r = bitcast i32 %bits to float
  ret float %r
}

define i16 @round_to_float16(float %x) alwaysinline {
  %size = call float @llvm.fabs(float %x)
  %size.bits = bitcast float %size to i32
  %kept = lshr i32 %size.bits, 13
  %odd = and i32 %kept, 1
  %bias = add i32 %odd, 4095
  %biased = add i32 %size.bits, %bias
  %rebiased = sub i32 %biased, 939524096  ; (127 - 15) << 23
  %rounded = lshr i32 %rebiased, 13
  %normal = call i32 @llvm.umin(i32 %rounded, i32 31744)
  ; Floats just above 0.5 are 2^-24 apart, as float16's subnormals are, so this sum does the rounding.
  %sum = fadd float %size, 0.5
  %sum.bits = bitcast float %sum to i32
  %subnormal = sub i32 %sum.bits, 1056964608  ; the bits of 0.5
  %tiny = fcmp olt float %size, 0x3F10000000000000  ; 2^-14
  %number = select i1 %tiny, i32 %subnormal, i32 %normal
  %nan = fcmp uno float %x, 0.0
  %unsigned = select i1 %nan, i32 32256, i32 %number
  %bits = bitcast float %x to i32
  %upper = lshr i32 %bits, 16
  %sign = and i32 %upper, 32768
  %wide = or i32 %unsigned, %sign
  %r = trunc i32 %wide to i16
  ret i16 %r
}

; nextafter on the bits of a 16-bit float. %x and %toward are the same values, widened.
define i16 @next_after.i16(i16 %bits, i16 %toward.bits, float %x, float %toward) {
  %rises = fcmp olt float %x, %toward
  %positive = fcmp ogt float %x, 0.0
  %outward = icmp eq i1 %rises, %positive
  %step = select i1 %outward, i16 1, i16 -1
  %neighbour = add i16 %bits, %step
  %least = select i1 %rises, i16 1, i16 -32767
  %zero = fcmp oeq float %x, 0.0
  %moved = select i1 %zero, i16 %least, i16 %neighbour
  %stays = fcmp ueq float %x, %toward
  %number = select i1 %stays, i16 %toward.bits, i16 %moved
  %nan = fcmp uno float %x, 0.0
  %r = select i1 %nan, i16 %bits, i16 %number
  ret i16 %r
}

; ---- Host programs.

; Makes %slot, an address and a capacity, hold at least %bytes. Memory stays in its slot until the
; program ends, so that an allocation inside a loop costs a comparison.
define i32 @reserve(ptr %call, ptr %slot, i64 %bytes) {
entry:
  %capacity.at = getelementptr i64, ptr %slot, i64 1
  %capacity = load i64, ptr %capacity.at
  %needed = call i64 @llvm.umax(i64 %bytes, i64 1)
  %enough = icmp ule i64 %needed, %capacity
  br i1 %enough, label %done, label %drop
drop:
  %dropped = call i32 @vacate(ptr %call, ptr %slot, i32 0)
  %failed = icmp ne i32 %dropped, 0
  br i1 %failed, label %done, label %grow
grow:
  %allocate = load ptr, ptr %call->allocate
  %allocated = call i32 %allocate(ptr %call, ptr %slot, i64 %needed)
  store i64 %needed, ptr %capacity.at
  br label %done
done:
  %status = phi i32 [0, %entry], [%dropped, %drop], [%allocated, %grow]
  ret i32 %status
}

; Gives %status, or if that is 0 the status of releasing the slot's memory.
define i32 @vacate(ptr %call, ptr %slot, i32 %status) {
entry:
  %address = load ptr, ptr %slot
  %empty = icmp eq ptr %address, null
  br i1 %empty, label %nothing, label %give
nothing:
  ret i32 %status
give:
  store ptr null, ptr %slot
  %release = load ptr, ptr %call->release
  %released = call i32 %release(ptr %call, ptr %address)
  %fine = icmp eq i32 %status, 0
  %first = select i1 %fine, i32 %released, i32 %status
  ret i32 %first
}
