mod division;
mod elastic;
mod offering;
mod one_pass;
mod saved_state;
